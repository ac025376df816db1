//! The open tabs, which of them is selected, and to which each CDP session belongs.

use std::collections::HashMap;

use countersign_proto::{Failure, Reason};

use super::source::TargetInfo;
use super::tab::{Tab, TabId};
use crate::activity::Activity;
use crate::cdp::{Session, SessionId, command};
use crate::driver::acting::GuardReport;
use countersign_proto::text::quoted;

#[derive(Default)]
pub struct Tabs {
    /// In the order in which they opened.
    open: Vec<Tab>,
    /// One of `open`, unless that is empty.
    selected: Option<TabId>,
    /// The tab to which each page, frame and worker session belongs.
    owners: HashMap<SessionId, TabId>,
    opened: u64,
    dialogs_shown: u64,
    /// A blank tab is being opened in place of the last one, and may exceed the limit.
    replacing: bool,
    /// The guard's last word from the tab that closed last, which a click may have done.
    parting_report: Option<(TabId, GuardReport)>,
}

impl Tabs {
    pub fn get(&self, id: TabId) -> Option<&Tab> {
        self.iter().find(|tab| tab.id == id)
    }

    pub fn get_mut(&mut self, id: TabId) -> Option<&mut Tab> {
        self.iter_mut().find(|tab| tab.id == id)
    }

    pub fn iter(&self) -> std::slice::Iter<'_, Tab> {
        self.open.iter()
    }

    pub fn iter_mut(&mut self) -> std::slice::IterMut<'_, Tab> {
        self.open.iter_mut()
    }

    pub fn len(&self) -> usize {
        self.open.len()
    }

    pub fn named(&self, name: &str) -> Result<TabId, Failure> {
        self.open
            .iter()
            .map(|tab| tab.id)
            .find(|id| id.to_string() == name)
            .ok_or_else(|| {
                let open: Vec<_> = self.open.iter().map(|tab| tab.id.to_string()).collect();
                Failure::new(
                    Reason::NotFound,
                    format!(
                        "There is no tab {}. The tabs are {}.",
                        quoted(name),
                        open.join(", ")
                    ),
                )
            })
    }

    pub fn selected(&self) -> Option<TabId> {
        self.selected
    }

    pub fn select(&mut self, id: TabId) {
        if let Some(tab) = self.get(id) {
            tab.session.send(command::BringToFront {});
            self.selected = Some(id);
        }
    }

    /// Every tab that opens from now on has a higher id.
    pub fn newest_id(&self) -> TabId {
        TabId(self.opened)
    }

    pub fn set_replacing(&mut self, replacing: bool) {
        self.replacing = replacing;
    }

    pub fn guard_report(&self, id: TabId) -> Option<&GuardReport> {
        let parting = self.parting_report.as_ref().filter(|(tab, _)| *tab == id);
        let open = self.get(id).map(|tab| &tab.input.guard);
        open.or(parting.map(|(_, report)| report))
    }

    pub fn owner(&self, session: &SessionId) -> Option<TabId> {
        self.owners.get(session).copied()
    }

    pub(super) fn owner_mut(&mut self, session: &SessionId) -> Option<&mut Tab> {
        self.get_mut(self.owner(session)?)
    }

    pub(super) fn adopt(&mut self, session: &SessionId, tab: TabId) {
        self.owners.insert(session.clone(), tab);
    }

    pub(super) fn next_dialog_id(&mut self) -> String {
        self.dialogs_shown += 1;
        format!("d{}", self.dialogs_shown)
    }

    /// Adds a tab, unless there are `limit` already. Selects it if first or `in_front`.
    pub(super) fn add(
        &mut self,
        session: &Session,
        target: &TargetInfo,
        activity: &Activity,
        limit: usize,
        in_front: bool,
    ) -> Option<&mut Tab> {
        let is_named = |tab: &Tab| Some(tab.frames.main_id()) == target.opener_id.as_deref();
        let expects = |tab: &Tab| tab.settling.popup_deadline().is_some();
        let opener = self
            .iter()
            .position(is_named)
            .or_else(|| self.iter().position(expects));
        let opener = opener.and_then(|index| self.open.get_mut(index));
        let (opener, has_page, caused) = opener.map_or((None, false, false), |tab| {
            (
                Some(tab.id),
                tab.settling.popup_opened(),
                tab.settling.is_acting(),
            )
        });
        if self.len() >= limit + usize::from(self.replacing) {
            return None;
        }

        self.opened += 1;
        let mut tab = Tab::new(self.newest_id(), session, target, opener, activity);
        if caused {
            tab.settling.join();
            tab.frames.await_popup(has_page);
        }

        if self.selected.is_none() || in_front {
            self.selected = Some(tab.id);
        }
        self.open.push(tab);
        self.open.last_mut()
    }

    /// Forgets a session. If it was a tab's own, gives that tab and any that is selected instead.
    pub(super) fn detach(&mut self, session: &SessionId) -> Option<(TabId, Option<TabId>)> {
        let id = self.owners.remove(session)?;
        let tab = self.get_mut(id)?;
        if tab.session.id() != session {
            tab.forget_session(session);
            return None;
        }

        let opener = tab.opener;
        self.parting_report = Some((id, std::mem::take(&mut tab.input.guard)));
        self.open.retain(|tab| tab.id != id);
        self.owners.retain(|_, owner| *owner != id);
        if self.selected.take_if(|selected| *selected == id).is_none() {
            return Some((id, None));
        }

        let opener = opener.and_then(|opener| self.get(opener));
        if let Some(next) = opener.or(self.open.last()) {
            self.select(next.id);
        }
        Some((id, self.selected))
    }
}
