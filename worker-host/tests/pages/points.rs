//! Actions at a point of a screenshot.

use countersign_proto::v1::action::Kind;
use countersign_proto::v1::{self, Dispatch, Reason, ScreenshotOptions};

use super::rig::*;

const CANVAS: &str = "<canvas width=300 height=200 style=position:absolute;left:100px;top:50px \
    aria-label=Board onclick=\"did(event.offsetX + ',' + event.offsetY)\"></canvas>";

async fn photograph(rig: &Rig, reference: &str) {
    let options = ScreenshotOptions {
        r#ref: reference.into(),
        ..Default::default()
    };
    rig.driver.screenshot(&options, &budget()).await.unwrap();
}

#[tokio::test]
async fn a_point_is_pressed_where_the_newest_screenshot_shows_it() {
    let rig = Rig::new().await;
    rig.open(CANVAS).await;
    rig.act(click("120,80")).await.unwrap();
    rig.expect("before any screenshot", &["20,30"]).await;

    photograph(&rig, &rig.find("Board").await).await;
    rig.act(click("7,9")).await.unwrap();
    rig.expect("in the picture of one element", &["7,9"]).await;

    let frame = |source: &str| {
        format!(
            "<iframe src={source} width=900 height=500 style=position:absolute;left:30px;top:20px;border:0></iframe>"
        )
    };
    rig.page("/canvas", CANVAS);
    let partner = rig.page("/middle", &frame("/canvas"));
    rig.open(&frame(&partner)).await;
    photograph(&rig, "").await;
    rig.act(click("180,120")).await.unwrap();
    rig.expect("in a frame within another site's", &["20,30"])
        .await;

    assert_fails(
        rig.act(click("5000,1")).await,
        Reason::DriverRejected,
        "outside the viewport",
    );
    assert_fails(
        rig.act(Kind::Fill(fill("1,1", "x"))).await,
        Reason::Invalid,
        "Give a ref",
    );
    rig.open(CANVAS).await;
    assert_fails(
        rig.act(click("120,80")).await,
        Reason::Stale,
        "another page",
    );
}

#[tokio::test]
async fn a_point_is_refused_once_it_is_not_what_the_screenshot_showed() {
    let rig = Rig::new().await;
    let rows = "<body style=margin:0;height:3000px><style>li, button { height: 40px; display: block }</style>\
                <li><button onclick=did(1)>Delete</button><b>Tea</b></li><li><button onclick=did(2)>Delete</button></li>";
    let cases = [
        ("", "$('li').remove()", "has moved"),
        ("", "scrollBy(0, 40)", "has moved"),
        ("", "$('b').textContent = 'Gift card'", "text at that point"),
        (
            "",
            "$('li').before($('li').cloneNode(true))",
            "has come to that point",
        ),
        (
            "<div style=position:fixed;inset:0></div>",
            "$('div').remove()",
            "has gone",
        ),
    ];
    each(cases, async |(more, change, words)| {
        rig.open(&format!(
            "{rows}{more}<script>onCue(() => {change})</script>"
        ))
        .await;
        photograph(&rig, "").await;
        rig.cue().await;
        assert_fails(rig.act(click("20,20")).await, Reason::Stale, words);
        rig.expect(change, &[]).await;
    })
    .await;
}

#[tokio::test]
async fn an_approved_point_is_bound_to_its_control_and_to_the_evidence() {
    let rig = Rig::new().await;
    let page = "<button onclick=did('paid') style=width:200px;height:90px><b>Pay</b></button><p>Total $10</p>\
                <script>onCue(() => $('p').textContent = 'Total $90')</script>";
    rig.open(page).await;
    photograph(&rig, "").await;

    let prepared = rig.prepare(click("108,53")).await.unwrap();
    let element = &prepared.binding().elements[0];
    assert_eq!((&*element.role, &*element.name), ("button", "Pay"));
    assert_eq!(rig.approve(&prepared).await, (Dispatch::Dispatched, None));
    rig.expect("as approved", &["paid"]).await;

    let prepared = rig.prepare(click("108,53")).await.unwrap();
    rig.cue().await;
    assert_eq!(rig.approve(&prepared).await.0, Dispatch::NotDispatched);
    rig.expect("another total", &[]).await;
}

#[tokio::test]
async fn a_drag_goes_straight_between_its_points_and_the_wheel_turns_at_one() {
    let rig = Rig::new().await;
    rig.open(
        "<canvas style=position:fixed;inset:0></canvas><script>const heights = new Set();\
         onpointermove = e => e.buttons && heights.add(e.y);\
         onpointerup = e => did(e.x + ' ' + [...heights]); onwheel = e => did(e.x + ' ' + e.deltaY)</script>",
    )
    .await;
    photograph(&rig, "").await;

    let (from_ref, to_ref) = ("200,40".into(), "50,40".into());
    rig.act(Kind::Drag(v1::Drag { from_ref, to_ref }))
        .await
        .unwrap();
    rig.expect("a stroke", &["50 40"]).await;

    let wheel = v1::Scroll {
        r#ref: "70,30".into(),
        delta_y: 120,
        delta_x: 0,
    };
    rig.act(Kind::Scroll(wheel)).await.unwrap();
    rig.expect("the wheel", &["70 120"]).await;
}
