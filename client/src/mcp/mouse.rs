//! The tools that act at coordinates.

use countersign_proto::point::Point;

use super::calls::click;
use super::locked;
use super::tools::{At, Click, ClickAt, DragBetween, Ref, Wheel};
use super::turn::Turn;
use crate::{Failure, Result, action, v1};

impl Turn<'_> {
    pub fn click_at(&self, at: ClickAt) -> Result<v1::Action> {
        if !matches!(at.click_count, None | Some(1 | 2)) {
            return Err(Failure::invalid("`clickCount` must be 1 or 2."));
        }
        Ok(click(Click {
            target: Ref(self.point_to(at.x, at.y)?),
            double_click: Some(at.click_count == Some(2)),
            button: at.button,
            modifiers: None,
        }))
    }

    pub fn move_to(&self, at: At) -> Result<v1::Action> {
        Ok(action::hover(self.point_to(at.x, at.y)?))
    }

    pub fn drag_between(&self, drag: DragBetween) -> Result<v1::Action> {
        let from = self.point_to(drag.start_x, drag.start_y)?;
        Ok(action::drag(from, self.point_to(drag.end_x, drag.end_y)?))
    }

    /// `pointer` is where the last action left it, if that was one of these tools.
    pub fn wheel(&self, wheel: Wheel, pointer: Option<Point>) -> Result<v1::Action> {
        let target = match (wheel.x, wheel.y, pointer) {
            (Some(x), Some(y), _) => self.point_to(x, y)?,
            (None, None, Some(Point { x, y })) => self.point_to(x.into(), y.into())?,
            (None, None, None) => String::new(),
            _ => return Err(Failure::invalid("Give both `x` and `y`, or neither.")),
        };
        match [wheel.delta_x, wheel.delta_y].map(|delta| delta.unwrap_or(0.0).round() as i32) {
            [0, 0] => Err(Failure::invalid("Give `deltaX` or `deltaY`.")),
            [right, down] => Ok(action::scroll(target, right, down)),
        }
    }

    /// The point as a ref. It is remembered for the wheel.
    fn point_to(&self, x: f64, y: f64) -> Result<String> {
        if x < 0.0 || y < 0.0 {
            let why = "Coordinates count from the screenshot's top left, so none is negative.";
            return Err(Failure::invalid(why));
        }
        let (x, y) = (x.round() as u32, y.round() as u32);
        Ok(locked(&self.server.pointer)
            .insert(Point { x, y })
            .to_string())
    }
}
