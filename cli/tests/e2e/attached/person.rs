//! A person at their own Chromium, which has the extension loaded. The test is their hands and
//! eyes, by a pipe that the product knows nothing of.

use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use countersign_host::cdp::{Connection, Session, SessionId};
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};
use tokio::time::timeout;

use crate::harness::{TIMEOUT, eventually};

/// Background tabs are throttled, popups blocked and pages cached, as in any desktop browser.
const FLAGS: &[&str] = &[
    "--headless",
    "--remote-debugging-pipe",
    "--window-size=1100,800",
    "--no-first-run",
    "--password-store=basic",
    // For the proxy of a host on another machine, whose CA is the test's own.
    "--ignore-certificate-errors",
    // Chromium 156 can otherwise crash as it collects the wrappers of a page just left.
    "--js-flags=--no-reclaim-unmodified-wrappers",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-component-extensions-with-background-pages",
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,MediaRouter",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
];

pub struct Person {
    /// The extension's popup, kept open in a tab.
    pub popup: Tab,
    browser: Session,
    _process: Process,
}

pub struct Tab(Session);

struct Process(Child, TempDir);

impl Person {
    pub async fn with_extension(folder: &str) -> Self {
        let profile = tempfile::tempdir().unwrap();
        let mut command = Command::new("sh");
        // The headless shell takes no extensions. The pipe is on descriptors 3 and 4.
        command
            .args([
                "-c",
                r#"exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#,
                "sh",
            ])
            .args(FLAGS);
        command
            .arg(format!("--load-extension={folder}"))
            .arg(format!("--user-data-dir={}", profile.path().display()));
        command
            .args((profile.path().metadata().unwrap().uid() == 0).then_some("--no-sandbox"))
            .arg("about:blank");
        command.envs(["XDG_CONFIG_HOME", "XDG_CACHE_HOME"].map(|name| (name, profile.path())));
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .process_group(0)
            .spawn()
            .unwrap();
        let browser =
            Connection::new(child.stdout.take().unwrap(), child.stdin.take().unwrap()).browser();
        let process = Process(child, profile);
        let origin = eventually("the extension has started", async || {
            let targets = call(&browser, "Target.getTargets", json!({})).await;
            let mut urls = targets["targetInfos"]
                .as_array()?
                .iter()
                .filter_map(|target| target["url"].as_str());
            urls.find_map(|url| Some(url.strip_suffix("/worker.js")?.to_owned()))
        })
        .await;
        let popup = Tab::open(&browser, &format!("{origin}/popup.html")).await;
        let person = Self {
            popup,
            browser,
            _process: process,
        };
        person.sees("Not paired").await;
        person
    }

    /// Opens a tab in front.
    pub async fn visit(&self, url: &str) -> Tab {
        Tab::open(&self.browser, url).await
    }

    /// Waits until the popup shows this text.
    pub async fn sees(&self, text: &str) {
        self.popup
            .until(&format!(
                "document.body.innerText.includes({})",
                json!(text)
            ))
            .await;
    }

    /// Presses the popup's button of this name, once it shows.
    pub async fn press(&self, name: &str) {
        let named = format!(
            "button => button.checkVisibility() && (button.ariaLabel ?? button.innerText) == {name:?}"
        );
        let press = "button => (button.click(), true)";
        self.popup
            .until(&format!(
                "[...document.querySelectorAll('button')].filter({named}).some({press})"
            ))
            .await;
    }

    pub async fn enter(&self, code: &str) {
        self.popup
            .eval(&format!(
                "document.getElementById('code').value = {}",
                json!(code)
            ))
            .await;
        self.press("Pair").await;
    }

    pub async fn grant(&self, title: &str) {
        self.press(&format!("Grant {title}")).await;
        self.popup
            .until(&format!(
                "!!document.querySelector('[aria-label=\"Return {title}\"]')"
            ))
            .await;
    }

    /// Waits until the tab group named Countersign holds the tabs with these titles.
    pub async fn sees_in_group(&self, titles: &[&str]) {
        let groups = "await chrome.tabGroups.query({title: 'Countersign'})";
        let tabs = format!(
            "await Promise.all(({groups}).map(({{id}}) => chrome.tabs.query({{groupId: id}})))"
        );
        self.popup
            .until(&format!(
                "({tabs}).flat().map(tab => tab.title).sort().join() == {:?}",
                titles.join(",")
            ))
            .await;
    }

    /// The titles of the web pages that match a `chrome.tabs` query.
    pub async fn titles(&self, mut query: Value) -> Vec<String> {
        query["url"] = "http://*/*".into();
        let titles = self
            .popup
            .eval(&format!(
                "(await chrome.tabs.query({query})).map(tab => tab.title).sort()"
            ))
            .await;
        serde_json::from_value(titles).unwrap()
    }

    /// Leaves the extension with no page open, for this long.
    pub async fn look_away(&self, time: std::time::Duration) {
        let url = self.popup.eval("location.href").await;
        call(
            &self.popup.0,
            "Page.navigate",
            json!({ "url": "about:blank" }),
        )
        .await;
        tokio::time::sleep(time).await;
        call(&self.popup.0, "Page.navigate", json!({ "url": url })).await;
    }

    /// Has the browser end the extension's service worker, as it may at any time.
    pub async fn end_worker(&self) {
        call(&self.popup.0, "ServiceWorker.enable", json!({})).await;
        call(&self.popup.0, "ServiceWorker.stopAllWorkers", json!({})).await;
    }
}

impl Tab {
    async fn open(browser: &Session, url: &str) -> Self {
        let target =
            call(browser, "Target.createTarget", json!({ "url": url })).await["targetId"].take();
        let mut attached = call(
            browser,
            "Target.attachToTarget",
            json!({ "targetId": target, "flatten": true }),
        )
        .await;
        let session: SessionId = serde_json::from_value(attached["sessionId"].take()).unwrap();
        let tab = Self(browser.connection().session(session));
        tab.until("location.href != 'about:blank' && document.readyState == 'complete'")
            .await;
        tab
    }

    /// The value of an expression, which may use `await`.
    pub async fn eval(&self, expression: &str) -> Value {
        self.try_eval(expression)
            .await
            .unwrap_or_else(|error| panic!("{expression}: {error}"))
    }

    /// Waits until an expression is true. The document may be replaced meanwhile.
    pub async fn until(&self, expression: &str) {
        let holds = async || (self.try_eval(expression).await == Ok(true.into())).then_some(());
        if timeout(TIMEOUT * 9 / 10, eventually(expression, holds))
            .await
            .is_err()
        {
            panic!(
                "never true: {expression}\nThe page shows {}",
                self.eval("document.body.innerText").await
            );
        }
    }

    /// Clicks with the mouse, in front.
    pub async fn click(&self, selector: &str) {
        call(&self.0, "Page.bringToFront", json!({})).await;
        let spot = self
            .eval(&format!(
                "document.querySelector({selector:?}).getBoundingClientRect().toJSON()"
            ))
            .await;
        let [x, y] = ["x", "y"].map(|axis| spot[axis].as_f64().unwrap() + 5.0);
        for kind in ["mousePressed", "mouseReleased"] {
            let event = json!({ "type": kind, "x": x, "y": y, "button": "left", "clickCount": 1 });
            call(&self.0, "Input.dispatchMouseEvent", event).await;
        }
    }

    async fn try_eval(&self, expression: &str) -> Result<Value, String> {
        let expression = format!("(async () => ({expression}))()");
        let order =
            json!({ "expression": expression, "awaitPromise": true, "returnByValue": true });
        let reply = timeout(TIMEOUT, self.0.call_raw::<Value>("Runtime.evaluate", order)).await;
        let mut reply = reply
            .expect("the page hangs")
            .map_err(|error| error.to_string())?;
        reply
            .get("exceptionDetails")
            .map_or(Ok(()), |thrown| Err(thrown.to_string()))?;
        Ok(reply["result"]["value"].take())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Some(group) = self.0.id().and_then(|id| Pid::from_raw(id as i32)) {
            let _ = kill_process_group(group, Signal::KILL);
        }
        // A process that is dying may still add a file.
        while std::fs::remove_dir_all(self.1.path()).is_err() && self.1.path().exists() {
            std::thread::yield_now();
        }
    }
}

async fn call(session: &Session, method: &'static str, parameters: Value) -> Value {
    timeout(TIMEOUT, session.call_raw(method, parameters))
        .await
        .expect(method)
        .expect(method)
}
