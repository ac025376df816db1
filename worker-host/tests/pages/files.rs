//! Uploads and downloads.

use countersign_host::driver::Executed;
use countersign_proto::Failure;
use countersign_proto::v1::action::Kind;
use countersign_proto::v1::{self, Reason};

use super::rig::*;

const SEND: &str = "<script>const send = input => Promise.all([...input.files].map(async file => \
                    file.name + ' ' + await file.text())).then(did)</script>";

async fn upload(rig: &Rig, reference: &str, names: &[&str]) -> Result<(), Failure> {
    let files: Vec<_> = names
        .iter()
        .map(|name| rig.folder.path().join(name))
        .collect();
    files
        .iter()
        .filter(|file| !file.ends_with("missing"))
        .for_each(|file| std::fs::write(file, "hello").unwrap());
    let action = Some(
        Kind::Upload(v1::Upload {
            r#ref: reference.into(),
            ..Default::default()
        })
        .into(),
    );
    let prepared = rig
        .driver
        .prepare(
            &v1::PrepareCall {
                action,
                ..Default::default()
            },
            files,
            &budget(),
        )
        .await?;
    rig.approve(&prepared).await.1.map_or(Ok(()), Err)
}

#[tokio::test]
async fn a_file_reaches_an_input_however_it_is_dressed() {
    let rig = Rig::new().await;
    let plain = "<input type=file aria-label=Attach onchange=send(this)>";
    let styled = "<input type=file hidden onchange=send(this)><button onclick=$('input').click()>Attach</button>";
    let frame = rig.page("/frame", &format!("{SEND}{styled}"));
    let cases = [
        plain,
        styled,
        "<label><input type=file style=display:none onchange=send(this)>Attach</label>",
        "<label for=f role=button>Attach</label><input id=f type=file hidden onchange=send(this)>",
        "<div style=cursor:pointer onclick=\"setTimeout(() => $('input').click(), 100)\">Attach</div><input type=file hidden onchange=send(this)>",
        "<button onclick=\"const i = document.createElement('input'); i.type = 'file'; i.onchange = () => send(i); i.click()\">Attach</button>",
        "<button onclick=\"showOpenFilePicker().then(([handle]) => handle.getFile()).then(file => send({files: [file]}))\">Attach</button>",
        &format!("<div><template shadowrootmode=closed>{plain}</template></div>"),
        &format!("<iframe src={frame}></iframe>"),
    ];
    each(cases, async |html| {
        rig.open(&format!("{SEND}{html}")).await;
        upload(&rig, &rig.find("Attach").await, &["résumé.txt"])
            .await
            .unwrap();
        rig.expect(html, &["résumé.txt hello"]).await;
    })
    .await;

    rig.open(&format!(
        "{SEND}{}",
        styled.replace("hidden", "hidden multiple")
    ))
    .await;
    assert_has(
        &rig.click("Attach").await.unwrap().warnings.concat(),
        "file chooser is open",
    );
    upload(&rig, "", &["a", "b"]).await.unwrap();
    rig.expect("an open chooser", &["a hello,b hello"]).await;
}

#[tokio::test]
async fn an_upload_that_cannot_work_says_why() {
    let rig = Rig::new().await.with_short_element_wait();
    rig.open(&format!(
        "{SEND}<input type=file aria-label=One onchange=send(this)><input type=file aria-label=Off disabled>\
         <button>Idle</button><a href=/did/left>Leave</a><form method=post action=/did/paid><button>Pay</button></form>"
    ))
    .await;
    let one = rig.find("One").await;
    assert_fails(
        upload(&rig, &one, &["a", "b"]).await,
        Reason::DriverRejected,
        "takes one file",
    );
    assert_fails(
        upload(&rig, &one, &["missing"]).await,
        Reason::Invalid,
        "missing",
    );
    assert_fails(
        upload(&rig, "", &["a"]).await,
        Reason::DriverRejected,
        "No file chooser",
    );
    assert_fails(
        upload(&rig, &rig.find("Off").await, &["a"]).await,
        Reason::DriverRejected,
        "disabled",
    );
    assert_fails(
        upload(&rig, &rig.find("Idle").await, &["a"]).await,
        Reason::DriverRejected,
        "opened no file chooser",
    );
    assert_fails(
        upload(&rig, &rig.find("Pay").await, &["a"]).await,
        Reason::DriverRejected,
        "opened no file chooser",
    );
    assert_fails(
        upload(&rig, &rig.find("Leave").await, &["a"]).await,
        Reason::DriverRejected,
        "opened no file chooser",
    );
    rig.expect("nothing was sent", &[]).await;
}

#[tokio::test]
async fn a_download_is_handed_over_whatever_starts_it() {
    let rig = Rig::new().await;
    let attachment = |name: &str| {
        vec![(
            "content-disposition",
            format!("attachment; filename=\"{name}\""),
        )]
    };
    rig.route(
        "/file",
        Route {
            body: "a,b".into(),
            headers: attachment("report.csv"),
            ..Default::default()
        },
    );
    rig.route(
        "/sly",
        Route {
            body: "a,b".into(),
            headers: attachment("../../report.csv"),
            ..Default::default()
        },
    );
    rig.route(
        "/large",
        Route {
            body: vec![0; 2000],
            headers: attachment("large"),
            ..Default::default()
        },
    );
    rig.route(
        "/moved",
        Route {
            status: Some(302),
            headers: vec![("location", format!("{}/file", rig.partner))],
            ..Default::default()
        },
    );
    let blob = "Object.assign(document.createElement('a'), {href: window.URL.createObjectURL(new Blob(['a,b'])), download: 'report.csv'}).click()";
    let download = async || {
        rig.run(Kind::Download(v1::Download {
            r#ref: rig.find("Get").await,
        }))
        .await
        .unwrap()
    };
    let assert_report = |Executed {
                             outcome, downloads, ..
                         }| {
        let [file] = &downloads[..] else {
            panic!("{outcome:?} {downloads:?}")
        };
        assert!(
            file.name.ends_with("report.csv") && !file.name.contains('/'),
            "{}",
            file.name
        );
        assert_eq!(
            (
                std::fs::read_to_string(&file.path).unwrap(),
                outcome.failure
            ),
            ("a,b".into(), None)
        );
    };
    let cases = [
        "<a href=/file>Get</a>",
        "<a href=/sly>Get</a>",
        "<a href=/moved>Get</a>",
        "<a href=/file target=_blank>Get</a>",
        "<a href='data:text/csv,a,b' download=report.csv>Get</a>",
        "<form method=post action=/file><button>Get</button></form>",
        &format!("<button onclick=\"{blob}\">Get</button>"),
        &format!("<button onclick=\"setTimeout(() => {blob}, 100)\">Get</button>"),
    ];
    each(cases, async |html| {
        rig.open(html).await;
        assert_report(download().await);
        assert_report(rig.run(click(&rig.find("Get").await)).await.unwrap());
    })
    .await;
    assert_report(
        rig.run(navigate(&format!("{}/file", rig.origin)))
            .await
            .unwrap(),
    );

    let limit = |file_bytes, seconds| {
        let element_wait = Some(countersign_proto::time::to_wire(
            std::time::Duration::from_secs(seconds),
        ));
        rig.set_limits(v1::SessionLimits {
            file_bytes,
            element_wait,
            ..Default::default()
        });
    };
    for (html, seconds, why) in [
        ("<a href=/large>Get</a>", 5, "larger than the limit"),
        ("<a href=/did/x>Get</a>", 1, "opened a page instead"),
    ] {
        limit(1000, seconds);
        rig.open(html).await;
        let Executed {
            outcome, downloads, ..
        } = download().await;
        assert_has(&outcome.failure.unwrap().message, why);
        assert!(downloads.is_empty());
    }
}

#[tokio::test]
async fn a_download_that_began_earlier_is_neither_an_actions_file_nor_its_failure() {
    let rig = Rig::new().await;
    rig.route(
        "/file",
        Route {
            body: "a,b".into(),
            headers: vec![("content-disposition", "attachment".into())],
            ..Default::default()
        },
    );
    let arrived = async || {
        while std::fs::read_dir(rig.folder.path().join("downloads")).map_or(0, Iterator::count) == 0
        {
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    };
    rig.open(&format!(
        "<button>Idle</button>{GO}<script>onCue(() => setTimeout(() => location = '/file', 200))</script>"
    ))
    .await;
    rig.cue().await;
    in_time(arrived()).await.unwrap();
    let idle = Kind::Download(v1::Download {
        r#ref: rig.find("Idle").await,
    });
    assert_has(
        &rig.run(idle)
            .await
            .unwrap()
            .outcome
            .failure
            .unwrap()
            .message,
        "gave no file",
    );
    assert_eq!(
        rig.run(click(&rig.find("Go").await))
            .await
            .unwrap()
            .downloads
            .len(),
        1
    );
    assert_has(
        &rig.observe(v1::View::Summary).await.warnings.concat(),
        "began before this action",
    );
}

#[tokio::test]
async fn an_upload_to_an_open_chooser_is_held_to_the_evidence_of_what_opened_it() {
    let rig = Rig::new().await;
    let detached = "const i = document.createElement('input'); i.type = 'file'; i.onchange = () => send(i); i.click()";
    rig.open(&format!(
        "{SEND}<p>To <b>alice</b><button onclick=\"{detached}\">Attach</button></p>\
         <script>onCue(() => $('b').textContent = 'mallory')</script>"
    ))
    .await;
    rig.click("Attach").await.unwrap();
    let file = rig.folder.path().join("letter.txt");
    std::fs::write(&file, "hello").unwrap();
    let call = v1::PrepareCall {
        action: Some(Kind::Upload(Default::default()).into()),
        ..Default::default()
    };
    let prepared = rig
        .driver
        .prepare(&call, vec![file], &budget())
        .await
        .unwrap();
    assert_has(
        &prepared.binding().evidence.as_ref().unwrap().context,
        "To alice",
    );
    rig.cue().await;
    assert_has(&rig.approve(&prepared).await.1.unwrap().message, "mallory");
    rig.expect("nothing was sent", &[]).await;
}
