//! Click, hover, drag and scroll.

use countersign_proto::Failure;
use countersign_proto::keys::modifier;
use countersign_proto::v1::{self, MouseButton};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Target;
use super::execute::Run;
use super::geometry::{Approach, Point};
use super::guard::{Delivery, Gesture, Input};
use super::settle::Reaction;
use crate::cdp::protocol::Input::SetInterceptDrags;
use crate::cdp::{Session, command};
use crate::driver::page::{Stop, rejected};

const DRAG_STEPS: u32 = 5;

/// How a button of the mouse is pressed.
#[derive(Clone, Copy, Default)]
pub(super) struct Press {
    button: MouseButton,
    double: bool,
    modifiers: u8,
}

/// See `wheel.js`.
#[derive(Deserialize)]
struct WheelSpot {
    #[serde(flatten)]
    point: Point,
    frame: Option<String>,
}

/// Lets go of the mouse however a drag ends.
struct Grip {
    session: Session,
    /// Set while the button is down.
    held_at: Option<Point>,
}

impl Press {
    pub fn of(click: &v1::Click) -> Result<Self, Failure> {
        let modifiers = click
            .modifiers
            .iter()
            .try_fold(0, |sum, name| modifier(name).map(|bit| sum | bit))?;
        Ok(Self {
            button: click.button(),
            double: click.double,
            modifiers,
        })
    }

    pub fn with(modifiers: u8) -> Self {
        Self {
            modifiers,
            ..Self::default()
        }
    }

    fn event(self, kind: &'static str, Point { x, y }: Point, count: u32) -> Input {
        let (button, bit) = match self.button {
            MouseButton::Unspecified | MouseButton::Left => ("left", 1),
            MouseButton::Right => ("right", 2),
            MouseButton::Middle => ("middle", 4),
        };
        let down = kind != "mouseReleased";
        Input::Mouse(command::MouseEvent {
            button: Some(button),
            buttons: Some(if down { bit } else { 0 }),
            click_count: Some(count),
            force: Some(if down { 0.5 } else { 0.0 }),
            modifiers: Some(self.modifiers.into()),
            ..command::MouseEvent::at(kind, x, y)
        })
    }
}

fn movement(Point { x, y }: Point) -> Input {
    Input::Mouse(command::MouseEvent::at("mouseMoved", x, y))
}

impl Run<'_> {
    pub(super) async fn click(&mut self, target: &Target, press: Press) -> Result<(), Stop> {
        let mut approach = self.page.approach("press");
        loop {
            // Seeing the pointer arrive costs a frame. It is worth it where the page's answer to
            // hovering must be judged, and where Chromium might send the press to another frame, or
            // drop it.
            let proven = target.document.parent_id.is_none()
                && target.document.world.notes.lock().takes_input;
            let careful = self.approved || !proven;
            let (point, armed) = if careful {
                (
                    self.point_at(target, &mut approach).await?,
                    self.arm(target, Gesture::Click, Value::Null).await?,
                )
            } else {
                // The guard holds the element to what it read, however long aiming takes.
                let (point, armed) = tokio::join!(
                    self.aim(target, &mut approach),
                    self.arm(target, Gesture::Click, Value::Null)
                );
                (point?, armed?)
            };
            let earlier = self.page.read(|tab| tab.input.count())?;
            let left_at =
                target
                    .document
                    .world
                    .notes
                    .lock()
                    .pointer
                    .replace((point.x, point.y, earlier + 1));
            let arrived = careful || left_at == Some((point.x, point.y, earlier));
            let mut inputs = if arrived {
                Vec::new()
            } else {
                vec![movement(point)]
            };
            for count in 1..=1 + u32::from(press.double) {
                inputs.extend(
                    ["mousePressed", "mouseReleased"].map(|kind| press.event(kind, point, count)),
                );
            }
            match self.deliver(target, armed, inputs).await? {
                Delivery::Done => return Ok(()),
                Delivery::Missed(obstacle) => self.hindered(target, &approach, &obstacle).await?,
            }
        }
    }

    pub(super) async fn hover(&mut self, target: &Target) -> Result<(), Stop> {
        let mut approach = self.page.approach("hover");
        self.begin_input(true);
        self.doubt = None;
        match self.point_at(target, &mut approach).await {
            Ok(_) | Err(Stop::Dialog(_)) => self.confirm_input(),
            Err(stop) => return Err(stop),
        }
        Ok(())
    }

    /// Moves the pointer until the element has seen it.
    async fn point_at(&mut self, target: &Target, approach: &mut Approach) -> Result<Point, Stop> {
        loop {
            let point = self.aim(target, approach).await?;
            if self.probe(target, movement(point)).await? {
                target.document.world.notes.lock().takes_input = true;
                return Ok(point);
            }
            self.hindered(
                target,
                approach,
                "moves away or is covered when the pointer arrives",
            )
            .await?;
        }
    }

    pub(super) async fn drag(&mut self, source: &Target, zone: &Target) -> Result<(), Stop> {
        // A drop zone that cannot be reached is refused before anything is picked up.
        let goal = self.aim(zone, &mut self.page.approach("hover")).await?;
        let from = self
            .point_at(source, &mut self.page.approach("press"))
            .await?;
        let (left, session) = (Press::default(), self.page.session.clone());
        self.page
            .ask(session.send(SetInterceptDrags { enabled: true }))
            .await?;
        let mut grip = Grip {
            session,
            held_at: None,
        };
        let armed = self.arm(source, Gesture::Drag, Value::Null).await?;
        self.begin_input(true);
        self.page.update(|tab| tab.input.set_dragged(None));
        grip.held_at = Some(from);
        let mut lifted = self.send(vec![left.event("mousePressed", from, 1)]).await;
        // Between two points the way is straight, since the page may draw it.
        let length = (goal.x - from.x).hypot(goal.y - from.y).max(12.0);
        let (across, down) = match source.anchor.and(zone.anchor) {
            Some(_) => ((goal.x - from.x) / length, (goal.y - from.y) / length),
            None => (1.0, 1.0),
        };
        for offset in [3.0, 8.0, 12.0] {
            if lifted.is_ok() {
                lifted = self
                    .send(vec![left.event(
                        "mouseMoved",
                        Point {
                            x: from.x + offset * across,
                            y: from.y + offset * down,
                        },
                        0,
                    )])
                    .await;
            }
        }
        let native = if lifted.is_ok() {
            self.page.call(&source.document, "isDragging", &[]).await?
        } else {
            false
        };
        if let Delivery::Missed(obstacle) = self.judge(source, &armed, lifted).await? {
            return Err(rejected(format!("The {} {obstacle}.", self.name(source))).into());
        }
        // Chromium hands a native drag over to us, while one that a script draws needs only the
        // mouse.
        let page = self.page.clone();
        let intercepted = page
            .driver
            .until(|state| state.tabs.get(page.tab)?.input.dragged().cloned());
        let data = if native {
            Some(self.page.wait(intercepted).await?)
        } else {
            None
        };
        let carry = |kind: &'static str, at: Point| match &data {
            Some(data) => Input::Drag(command::DragEvent {
                r#type: kind,
                x: at.x,
                y: at.y,
                data: data.clone(),
            }),
            None => left.event(
                if kind == "drop" {
                    "mouseReleased"
                } else {
                    "mouseMoved"
                },
                at,
                u32::from(kind == "drop"),
            ),
        };
        let to = self.aim(zone, &mut self.page.approach("drop")).await?;
        for step in 1..=DRAG_STEPS {
            let share = f64::from(step) / f64::from(DRAG_STEPS);
            let at = Point {
                x: from.x + (to.x - from.x) * share,
                y: from.y + (to.y - from.y) * share,
            };
            if data.is_none() || step == DRAG_STEPS {
                self.send(vec![carry("dragEnter", at)]).await?;
            }
        }
        self.send(vec![carry("dragOver", to)]).await?;
        let armed = self.arm(zone, Gesture::Drop, Value::Null).await?;
        grip.held_at = data.as_ref().map(|_| to);
        match self.deliver(zone, armed, vec![carry("drop", to)]).await {
            Err(Stop::Failed(failure)) if failure.reason() == v1::Reason::DriverRejected => {
                self.confirm_input();
                Err(rejected(format!("The {} did not take the drop.", self.name(zone))).into())
            }
            delivery => delivery.map(drop),
        }
    }

    pub(super) async fn scroll(
        &mut self,
        target: Option<&Target>,
        scroll: &v1::Scroll,
    ) -> Result<(), Stop> {
        self.page.check()?;
        let mut document = match target {
            Some(target) => target.document.clone(),
            None => self.page.main_document().await?,
        };
        let distance = (scroll.delta_x, scroll.delta_y) != (0, 0);
        let point = match (target, distance) {
            (Some(target), true) => Some(self.aim(target, &mut self.page.approach("hover")).await?),
            (None, true) => {
                let across = scroll.delta_x.unsigned_abs() > scroll.delta_y.unsigned_abs();
                let WheelSpot { point, frame } = self
                    .page
                    .call(&document, "wheelSpot", &[across.into()])
                    .await?;
                if let Some(frame) = frame {
                    document = self.page.document(&frame).await?;
                }
                Some(point)
            }
            (Some(_), false) => None,
            (None, false) => {
                return Err(Failure::invalid(
                    "A scroll needs a distance, or an element to bring into view.",
                )
                .into());
            }
        };
        // The compositor takes the wheel, and must first have drawn the page as it is now.
        self.page.call::<()>(&document, "beginScroll", &[]).await?;
        self.begin_input(true);
        if let Some(point @ Point { x, y }) = point {
            let wheel = command::MouseEvent {
                delta_x: Some(scroll.delta_x.into()),
                delta_y: Some(scroll.delta_y.into()),
                ..command::MouseEvent::at("mouseWheel", x, y)
            };
            self.send(vec![movement(point)]).await?;
            self.send(vec![Input::Mouse(wheel)]).await?;
        } else if let Some(target) = target {
            self.doubt = None;
            if !self
                .page
                .call::<bool>(&document, "reveal", &[json!(target.reference)])
                .await?
            {
                return Err(rejected(format!("The {} is not visible.", self.name(target))).into());
            }
        }
        self.confirm_input();
        let reaction = self
            .page
            .call::<Reaction>(&document, "awaitScroll", &[])
            .await;
        let Ok(reaction) = reaction else {
            return Ok(());
        };
        if distance && !reaction.scrolled && !reaction.changed {
            self.page.note(
                "Nothing scrolled in that frame: it is at its end, or does not scroll there.",
            );
        }
        self.reacted = Some((document, reaction));
        Ok(())
    }
}

impl Drop for Grip {
    fn drop(&mut self) {
        if let Some(at) = self.held_at {
            self.session.send(command::CancelDragging {});
            Press::default()
                .event("mouseReleased", at, 1)
                .send(&self.session);
        }
        self.session.send(SetInterceptDrags { enabled: false });
    }
}
