//! The real journal machine, in front of a site that counts what reaches it.

use std::collections::{BTreeMap, VecDeque};
use std::time::SystemTime;

use countersign_host::journal::{Answer, Machine, MemoryStore, Request};
use countersign_host::receipt;
use countersign_proto::ids::ActionId;
use countersign_proto::time::system_time;
use countersign_proto::v1::Receipt;
use countersign_proto::{Failure, Reason};

use crate::world::{Bug, Message, Packet};

/// The link to answer on, the invocation, and its hash.
type Caller = (u64, ActionId, String);

pub struct HostSide {
    pub journal_id: u32,
    pub store: MemoryStore,
    pub has_browser: bool,
    /// The hash of each run of each action.
    pub site: BTreeMap<String, Vec<String>>,
    journal: Machine<Caller>,
    /// Started in the journal; with its receipt once its input is over. A crash can come between
    /// any two stages.
    running: VecDeque<(Caller, Option<Receipt>)>,
    bug: Option<Bug>,
}

impl HostSide {
    pub fn new(bug: Option<Bug>) -> Self {
        let (store, journal) = (MemoryStore::default(), Machine::default());
        Self {
            journal_id: 0,
            store,
            has_browser: true,
            site: BTreeMap::new(),
            journal,
            running: VecDeque::new(),
            bug,
        }
    }

    pub fn receive(&mut self, (epoch, message): Packet, network: &mut Vec<Packet>) -> String {
        let request = match message {
            Message::Execute(call) => {
                let prepared = call.prepared.unwrap();
                let id: ActionId = prepared.action_id.parse().unwrap();
                let caller = (epoch, id.clone(), call.action_hash);
                if self.bug == Some(Bug::JournalIsNotAsked) {
                    self.running.push_back((caller, None));
                    return String::new();
                }
                Request::Execute {
                    id,
                    expires: system_time(prepared.expire_time),
                    caller,
                }
            }
            Message::Resolve(call) => {
                let id: ActionId = call.action_id.parse().unwrap();
                Request::Resolve {
                    id: id.clone(),
                    expires: system_time(call.expire_time),
                    caller: (epoch, id, String::new()),
                }
            }
            Message::Close => {
                self.has_browser = false;
                network.push((epoch, Message::Closed));
                return "the browser closes".to_owned();
            }
            Message::Closed | Message::Receipt(..) => panic!("a reply reached the host"),
        };
        self.ask(request, network)
    }

    /// Takes the oldest running action one stage further.
    pub fn advance(&mut self, network: &mut Vec<Packet>) -> String {
        match self.running.pop_front() {
            None => String::new(),
            Some((caller, None)) => {
                let mut receipt =
                    receipt::refused(Failure::new(Reason::SessionEnded, "There is no browser."));
                if self.has_browser {
                    self.site
                        .entry(caller.1.to_string())
                        .or_default()
                        .push(caller.2.clone());
                    receipt = receipt::succeeded();
                }
                let story = format!("input of {}: {}", caller.1, self.has_browser);
                self.running.push_front((caller, Some(receipt)));
                story
            }
            Some(((epoch, id, _), Some(receipt))) => {
                network.push((
                    epoch,
                    Message::Receipt(id.clone(), Box::new(receipt.clone())),
                ));
                self.ask(Request::Finish { id, receipt }, network)
            }
        }
    }

    pub fn is_busy(&self) -> bool {
        !self.running.is_empty()
    }

    pub fn prune(&mut self, before: SystemTime) -> String {
        self.ask(Request::Prune { before }, &mut Vec::new())
    }

    pub fn restart(&mut self, wiped: bool) -> String {
        (self.journal, self.has_browser) = (Machine::default(), false);
        self.running.clear();
        if wiped {
            (self.store, self.journal_id) = (MemoryStore::default(), self.journal_id + 1);
        }
        format!("the host restarts (journal wiped: {wiped}); ")
    }

    fn ask(&mut self, request: Request<Caller>, network: &mut Vec<Packet>) -> String {
        let story = match &request {
            Request::Execute { id, .. } => format!("the journal is asked to start {id}"),
            Request::Resolve { id, .. } => format!("the journal is asked about {id}"),
            Request::Finish { id, .. } => format!("the journal is told the end of {id}"),
            Request::Prune { .. } => "the journal is pruned".to_owned(),
        };
        for (caller, answer) in self.journal.step(&mut self.store, [request]) {
            match answer {
                Answer::Run => self.running.push_back((caller, None)),
                Answer::Receipt(receipt) => {
                    network.push((caller.0, Message::Receipt(caller.1, receipt)))
                }
                Answer::Unavailable(_) => {}
            }
        }
        story
    }
}
