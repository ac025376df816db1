//! Why a page is of no use as it is, for the person who watches or drives it. A picture alone would
//! show a hung page as healthy, and a blocked address as a broken proxy.

use countersign_proto::origin::Origin;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use tokio::time::Instant;

use super::browser::tab::{Tab, TabId};
use crate::cdp::command;
use crate::egress::Egress;
use crate::timing;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Trouble {
    Crashed,
    Hung,
    NotLoaded,
    WantsPassword,
}

/// Asks a page now and then whether it is there, since no event tells of a hang.
#[derive(Default)]
pub(super) struct Probe(Option<Question>);

struct Question {
    /// The tab, and the loader of its document.
    page: (TabId, String),
    since: Instant,
    answer: Shared<BoxFuture<'static, ()>>,
}

impl Trouble {
    pub(super) fn of(tab: &Tab, probe: &Probe) -> Option<Self> {
        let troubles = [
            (tab.is_crashed(), Self::Crashed),
            (probe.is_ignored_by(tab), Self::Hung),
            (tab.wants_password, Self::WantsPassword),
            (tab.shows_load_error, Self::NotLoaded),
        ];
        let mut present = troubles.into_iter().filter(|(is_so, _)| *is_so);
        present.next().map(|(_, trouble)| trouble)
    }

    pub(super) fn describe(self, url: &str, egress: Option<&Egress>) -> String {
        let origin = url.parse().ok().as_ref().and_then(Origin::of);
        let site = origin
            .as_ref()
            .map_or_else(|| "The site".to_owned(), Origin::to_string);

        match self {
            Self::Crashed => "The page has crashed. Reload it.".to_owned(),
            Self::Hung => {
                "The page does not answer: a script of its own keeps it busy. Wait, or reload it."
                    .to_owned()
            }
            Self::WantsPassword => format!(
                "{site} asks for a name and password by HTTP authentication. Store them on the host \
                 with `countersign secret set NAME --origin ORIGIN --http-user USER`, and reload."
            ),
            Self::NotLoaded => {
                let cause = egress
                    .zip(origin)
                    .and_then(|(egress, to)| egress.explain(&to));
                cause.map_or_else(|| format!("{site} could not be loaded."), |it| it.message)
            }
        }
    }
}

impl Probe {
    /// Asks again if the last question is settled and not too recent.
    pub(super) fn ask(&mut self, tab: &Tab) {
        if let Some(question) = self.about(tab)
            && !is_excused(tab)
            && (question.since.elapsed() < timing::LIVE_PROBE_INTERVAL || !question.is_answered())
        {
            return;
        }

        self.0 = (!is_excused(tab)).then(|| {
            let reply = tab.session.send(command::Evaluate::ping());
            Question {
                page: page_of(tab),
                since: Instant::now(),
                answer: reply.map(drop).boxed().shared(),
            }
        });
    }

    fn is_ignored_by(&self, tab: &Tab) -> bool {
        let is_overdue = |question: &Question| {
            question.since.elapsed() >= timing::LIVE_HUNG_AFTER && !question.is_answered()
        };
        !is_excused(tab) && self.about(tab).is_some_and(is_overdue)
    }

    fn about(&self, tab: &Tab) -> Option<&Question> {
        self.0.as_ref().filter(|it| it.page == page_of(tab))
    }
}

impl Question {
    fn is_answered(&self) -> bool {
        self.answer.clone().now_or_never().is_some()
    }
}

/// A page answers nothing under a dialog, or while its tab waits for the next.
fn is_excused(tab: &Tab) -> bool {
    tab.dialog().is_some() || tab.frames.navigation().is_some() || tab.is_crashed()
}

fn page_of(tab: &Tab) -> (TabId, String) {
    let loader = tab.frames.main().map(|frame| frame.loader().to_owned());
    (tab.id, loader.unwrap_or_default())
}
