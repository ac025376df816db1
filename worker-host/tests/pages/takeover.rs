//! When control changes hands the agent's input ends, and the person's arrives whole and in order.

use std::time::Duration;

use countersign_host::driver::Budget;
use countersign_proto::v1::action::Kind;
use countersign_proto::v1::human_input::Kind as Input;
use countersign_proto::v1::{self, Dispatch, PointerPhase, Reason};
use tokio_util::sync::CancellationToken;

use super::rig::*;

/// Two fields, one above the other, that report what they get.
const FIELDS: &str = "<style>input, iframe { position: fixed; left: 0; width: 300px; height: 100px }\
    </style><input aria-label=Name style=top:0 oninput=\"did('name ' + value)\">";
const PASSWORD: &str = "<input type=password style=top:SPOT oninput=\"did('password ' + value)\">";

fn key(name: &str, key_code: u32) -> Vec<Input> {
    let event = |down| {
        Input::Key(v1::KeyInput {
            down,
            key: name.into(),
            key_code,
            ..Default::default()
        })
    };
    vec![event(true), event(false)]
}

fn click_at(y: f64) -> Vec<Input> {
    let event = |phase: PointerPhase| {
        Input::Pointer(v1::PointerInput {
            phase: phase.into(),
            x: 50.0,
            y,
            click_count: 1,
            ..Default::default()
        })
    };
    vec![event(PointerPhase::Down), event(PointerPhase::Up)]
}

fn composed(text: &str) -> Vec<Input> {
    vec![Input::Text(text.into())]
}

async fn send(rig: &Rig, inputs: Vec<Input>) {
    let inputs: Vec<_> = inputs
        .into_iter()
        .map(|kind| v1::HumanInput { kind: Some(kind) })
        .collect();
    rig.driver.input(&inputs, &budget()).await.unwrap();
}

#[tokio::test]
async fn text_lands_in_the_field_that_the_click_or_key_before_it_chose() {
    let rig = Rig::new().await;
    let frame = rig.page(
        "/frame",
        &PASSWORD.replace("top:SPOT", "width:100%;height:90px"),
    );
    let here = PASSWORD.replace("SPOT", "200px");
    let framed = format!("<iframe style=top:200px src={frame}></iframe>");
    let busy = format!(
        "{here}<script>$('input').onkeydown = $('[type=password]').onmousedown = () => {{
           for (const end = Date.now() + 1500; Date.now() < end; ); }}</script>"
    );

    let moves = [key("Tab", 9), click_at(250.0)];
    let typings = [composed("李"), key("李", 0)];
    let mut cases = Vec::new();
    for page in [&here, &framed, &busy] {
        for movement in &moves {
            cases.extend(typings.iter().map(|typing| (page, movement, typing)));
        }
    }
    each(cases, async |(page, movement, typing)| {
        rig.driver.set_controller(false);
        rig.open(&format!("{FIELDS}{page}")).await;
        rig.click("Name").await.unwrap();
        rig.driver.set_controller(true);
        send(&rig, [movement.clone(), typing.clone()].concat()).await;
        rig.expect(page, &["password 李"]).await;
    })
    .await;
}

#[tokio::test]
async fn slow_typing_stops_when_control_is_taken_and_the_persons_input_follows() {
    let rig = Rig::new().await;
    each([true, false], async |takes_over| {
        rig.driver.set_controller(false);
        rig.open(&format!(
            "{}<textarea aria-label=Notes></textarea><script>
             const notes = $('textarea');
             notes.oninput = () => {{
               if (notes.value.length === 3) did('begun');
               for (const end = Date.now() + 20; Date.now() < end; );
             }};
             $('input').oninput = () => did($('input').value + ' ' + (notes.value.length < 500));
             </script>",
            "<input style='position:fixed;top:200px;left:0;height:100px'>"
        ))
        .await;
        let slowly = v1::Fill {
            slowly: true,
            ..fill(&rig.find("Notes").await, &"a".repeat(1000))
        };
        let prepared = rig.prepare(Kind::Fill(slowly)).await.unwrap();

        let stop = CancellationToken::new();
        let budget = Budget::new(Duration::from_secs(60), stop.clone());
        let interrupt = async {
            rig.expect("typing has begun", &["begun"]).await;
            stop.cancel();
            rig.driver.set_controller(takes_over);
        };
        let (executed, ()) = tokio::join!(rig.driver.execute(&prepared, false, &budget), interrupt);
        assert_eq!(executed.outcome.dispatch(), Dispatch::Dispatched);
        let failure = executed.outcome.failure.map_or(Ok(()), Err);
        assert_fails(failure, Reason::Canceled, "only the beginning");

        rig.driver.set_controller(true);
        send(&rig, [click_at(250.0), composed("mine")].concat()).await;
        rig.expect("only the person types", &["mine true"]).await;
    })
    .await;
}
