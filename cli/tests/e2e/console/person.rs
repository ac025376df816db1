//! A person at the console: a browser of the test's own, worked by real mouse and key events.

use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};
use countersign_host::cdp::{Connection, Session};
use countersign_host::launch::{Browser, Executable, Launch};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{Deployment, eventually};

pub struct Person {
    tab: Session,
    /// The console's uncaught exceptions, and what its content security policy had to refuse.
    faults: Arc<Mutex<Vec<String>>>,
    _browser: Browser,
    folder: TempDir,
}

impl Person {
    pub async fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let launch = Launch::new(Executable::find(None).unwrap(), folder.path());
        let (browser, channel) = Browser::launch(&launch).await.unwrap();
        let (reader, writer) = channel.into_split();
        let connection = Connection::new(reader, writer);
        let faults = Arc::<Mutex<Vec<String>>>::default();
        let noted = Arc::clone(&faults);
        connection.listen(move |event| {
            let said = || event.parse::<Value>().unwrap_or_default();
            let refused =
                event.method == "Log.entryAdded" && said()["entry"]["source"] == "security";
            if refused || event.method == "Runtime.exceptionThrown" {
                noted.lock().unwrap().push(said().to_string());
            }
        });
        let root = connection.browser();
        let blank =
            json!({ "url": "about:blank", "newWindow": true, "width": 1400, "height": 1000 });
        let target: Value = root.call_raw("Target.createTarget", blank).await.unwrap();
        let attach = json!({ "targetId": target["targetId"], "flatten": true });
        let attached: Value = root
            .call_raw("Target.attachToTarget", attach)
            .await
            .unwrap();
        let tab =
            connection.session(serde_json::from_value(attached["sessionId"].clone()).unwrap());
        let person = Self {
            tab,
            faults,
            _browser: browser,
            folder,
        };
        person.send("Runtime.enable", json!({})).await;
        person.send("Log.enable", json!({})).await;
        person
            .send(
                "Emulation.setFocusEmulationEnabled",
                json!({ "enabled": true }),
            )
            .await;
        person
    }

    /// Signed in with the link that `countersign console` prints for these arguments.
    pub async fn signed_in(world: &Deployment, arguments: &[&str]) -> Self {
        let person = Self::start().await;
        person.visit(&super::link(world, arguments).await).await;
        person.press("Sign in").await;
        person.until("document.querySelector('nav')").await;
        person
    }

    pub async fn send(&self, method: &'static str, parameters: Value) -> Value {
        self.tab.call_raw(method, parameters).await.unwrap()
    }

    pub async fn visit(&self, url: &str) {
        self.send("Page.navigate", json!({ "url": url })).await;
    }

    /// The value of a script, once its promise has settled.
    pub async fn evaluate(&self, script: &str) -> Value {
        self.try_evaluate(script)
            .await
            .unwrap_or_else(|error| panic!("{script}: {error}"))
    }

    /// Waits until the script gives something truthy.
    pub async fn until(&self, script: &str) {
        let truthy = format!("Boolean({script})");
        eventually(script, async || {
            (self.try_evaluate(&truthy).await == Ok(json!(true))).then_some(())
        })
        .await;
    }

    pub async fn sees(&self, text: &str) {
        self.until(&format!(
            "document.body.innerText.includes({})",
            json!(text)
        ))
        .await;
    }

    pub async fn text(&self, selector: &str) -> String {
        let script = format!("document.querySelector({}).innerText", json!(selector));
        self.evaluate(&script).await.as_str().unwrap().to_owned()
    }

    /// Clicks the button or link whose label starts so.
    pub async fn press(&self, label: &str) {
        self.click(self.find(label).await).await;
    }

    /// The middle of that button, once it is usable. An open dialog hides all that is behind it.
    pub async fn find(&self, label: &str) -> (f64, f64) {
        let script = format!(
            "(() => {{ const all = (document.querySelector('dialog') ?? document).querySelectorAll('button, a');
                const found = [...all].find(one => (one.ariaLabel ?? one.innerText).startsWith({}));
                if (found.ariaDisabled || found.ariaBusy || found.closest('[data-settling]')) return;
                found.scrollIntoView({{ block: 'nearest' }});
                const box = found.getBoundingClientRect();
                return [box.x + box.width / 2, box.y + box.height / 2]; }})()",
            json!(label)
        );
        let placed = async || serde_json::from_value(self.try_evaluate(&script).await.ok()?).ok();
        eventually(&format!("{label:?} could be pressed"), placed).await
    }

    pub async fn click(&self, point: (f64, f64)) {
        self.mouse("mousePressed", point).await;
        self.mouse("mouseReleased", point).await;
    }

    pub async fn mouse(&self, kind: &str, (x, y): (f64, f64)) {
        let event = json!({ "type": kind, "x": x, "y": y, "button": "left", "clickCount": 1 });
        self.send("Input.dispatchMouseEvent", event).await;
    }

    /// Makes the window a phone's, 360 pixels wide, with a finger for a pointer.
    pub async fn take_phone(&self) {
        let metrics =
            json!({ "width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": true });
        self.send("Emulation.setDeviceMetricsOverride", metrics)
            .await;
        self.send(
            "Emulation.setTouchEmulationEnabled",
            json!({ "enabled": true }),
        )
        .await;
    }

    pub async fn tap(&self, (x, y): (f64, f64)) {
        for (kind, points) in [
            ("touchStart", json!([{ "x": x, "y": y }])),
            ("touchEnd", json!([])),
        ] {
            let event = json!({ "type": kind, "touchPoints": points });
            self.send("Input.dispatchTouchEvent", event).await;
        }
    }

    /// Checks that nothing sticks out at the side. If `COUNTERSIGN_SCREENSHOTS` names a folder, a
    /// picture goes there for somebody to look at.
    pub async fn looks_at(&self, name: &str) {
        let overflow = "(page => page.scrollWidth - page.clientWidth)(document.documentElement)";
        assert_eq!(self.evaluate(overflow).await, 0, "{name}");

        if let Some(folder) = std::env::var_os("COUNTERSIGN_SCREENSHOTS") {
            self.until("!document.querySelector('.loading')").await;
            let taken = self.send("Page.captureScreenshot", json!({})).await;
            let png = BASE64_STANDARD.decode(taken["data"].as_str().unwrap());
            let path = std::path::Path::new(&folder).join(format!("{name}.png"));
            std::fs::write(path, png.unwrap()).unwrap();
        }
    }

    /// Presses the button, and gives the content of the file that the console then saves.
    pub async fn saves_with(&self, label: &str) -> String {
        let folder = self.folder.path().join("saved");
        let behaviour = json!({ "behavior": "allowAndName", "downloadPath": folder });
        self.send("Browser.setDownloadBehavior", behaviour).await;
        self.press(label).await;

        let whole = async || {
            let path = std::fs::read_dir(&folder).ok()?.next()?.ok()?.path();
            let content = std::fs::read_to_string(&path).ok();
            let content = content.filter(|it| path.extension().is_none() && !it.is_empty())?;
            std::fs::remove_file(path).ok().map(|()| content)
        };
        eventually("a file was saved", whole).await
    }

    /// Presses a key for each character; a line feed is Enter, a tab Tab.
    pub async fn type_text(&self, text: &str) {
        for character in text.chars() {
            let (key, text, code) = match character {
                '\n' => ("Enter".to_owned(), "\r".to_owned(), 13),
                '\t' => ("Tab".to_owned(), String::new(), 9),
                other => (other.to_string(), other.to_string(), 0),
            };
            for kind in ["keyDown", "keyUp"] {
                let event = json!({ "type": kind, "key": key, "text": text, "windowsVirtualKeyCode": code });
                self.send("Input.dispatchKeyEvent", event).await;
            }
        }
    }

    /// The middle of the live view.
    pub async fn middle_of_page(&self) -> (f64, f64) {
        let script = "(box => [box.x + box.width / 2, box.y + box.height / 2])\
            (document.querySelector('.glass canvas').getBoundingClientRect())";
        serde_json::from_value(self.evaluate(script).await).unwrap()
    }

    /// Waits until the middle of the live view is mostly red (0), green (1) or blue (2).
    pub async fn sees_colour(&self, channel: usize) {
        let pixel = "(c => c.getContext('2d').getImageData(c.width / 2, c.height / 2, 1, 1).data)\
            (document.querySelector('.glass canvas')).slice(0, 3)";
        self.until(&format!(
            "{pixel}.every((value, index) => value > 127 === (index === {channel}))"
        ))
        .await;
    }

    #[track_caller]
    pub fn met_no_fault(&self) {
        assert_eq!(*self.faults.lock().unwrap(), [""; 0]);
    }

    async fn try_evaluate(&self, script: &str) -> Result<Value, String> {
        let request = json!({ "expression": script, "returnByValue": true, "awaitPromise": true, "userGesture": true });
        let answer: Value = self
            .tab
            .call_raw("Runtime.evaluate", request)
            .await
            .map_err(|error| error.to_string())?;
        answer
            .get("exceptionDetails")
            .map_or(Ok(answer["result"]["value"].clone()), |thrown| {
                Err(thrown.to_string())
            })
    }
}
