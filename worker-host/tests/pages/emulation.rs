//! A tab's viewport and media features.

use countersign_proto::v1::Emulate;
use countersign_proto::v1::action::Kind;

use super::rig::*;

const SHOW: &str = "<p></p><script>const dark = matchMedia('(prefers-color-scheme: dark)'); \
    const show = () => $('p').textContent = `${location.pathname} ${innerWidth} dark ${dark.matches} \
    calm ${matchMedia('(prefers-reduced-motion)').matches}`; show(); onresize = dark.onchange = show</script>";

fn scheme(value: &str) -> Kind {
    Kind::Emulate(Emulate {
        color_scheme: Some(value.into()),
        ..Default::default()
    })
}

#[tokio::test]
async fn each_setting_shows_in_the_result_and_stays_until_it_is_reset() {
    let rig = Rig::new().await;
    rig.open(SHOW).await;
    let narrow = Emulate {
        width: 420,
        height: 700,
        reduced_motion: Some("reduce".into()),
        ..Default::default()
    };
    rig.act(Kind::Emulate(narrow)).await.unwrap();
    assert_has(
        &rig.act(scheme("dark")).await.unwrap().snapshot,
        "420 dark true calm true",
    );

    assert_has(&rig.open(SHOW).await, "420 dark true calm true");
    assert_has(
        &rig.act(scheme("")).await.unwrap().snapshot,
        "420 dark false calm true",
    );

    let blank = rig.act(navigate("about:blank")).await.unwrap();
    assert_eq!(blank.url, "about:blank");
}
