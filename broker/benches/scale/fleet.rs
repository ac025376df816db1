//! A broker process, and the simulated hosts and agents around it.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use countersign_proto::identity::Role;
use futures_util::future::join_all;
use tonic::transport::Channel;

use crate::fake_host::{FakeHost, FakeLink};
use crate::rig::{Agent, Rig};

/// Sessions for each agent identity, which has one connection.
const PER_AGENT: usize = 20;

pub struct Fleet {
    pub rig: Rig,
    pub hosts: Vec<(FakeHost, FakeLink)>,
    broker: Option<Child>,
    address: String,
    agents: usize,
}

impl Fleet {
    /// `ledger` is the line of `[broker]` that names one, or empty.
    pub fn new(ledger: &str) -> Self {
        let config = format!(
            "[broker]\nlisten = \"127.0.0.1:0\"\nconsole = false\n{ledger}\n[limits]\nrequests_per_second = 100000"
        );
        Self {
            rig: Rig::stopped(&config),
            hosts: Vec::new(),
            broker: None,
            address: String::new(),
            agents: 0,
        }
    }

    /// Returns how long the process took to listen.
    pub fn start(&mut self) -> Duration {
        let started = Instant::now();
        let mut command = Command::new(std::env::current_exe().unwrap());
        command
            .arg("serve")
            .arg(self.rig.folder.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let broker = self.broker.insert(command.spawn().unwrap());
        self.address = BufReader::new(broker.stdout.take().unwrap())
            .lines()
            .next()
            .unwrap()
            .unwrap();
        started.elapsed()
    }

    pub fn kill(&mut self) {
        self.hosts.clear();
        if let Some(mut broker) = self.broker.take() {
            broker.kill().unwrap();
            broker.wait().unwrap();
        }
    }

    pub async fn add_hosts(&mut self, count: usize, capacity: u32) {
        for _ in 0..count {
            let host = FakeHost::new();
            let link = host
                .connect(self.channel(Role::Host, self.hosts.len()).await, capacity)
                .await
                .unwrap();
            self.hosts.push((host, link));
        }
    }

    pub async fn open(&mut self, sessions: usize) -> Vec<Agent> {
        let mut agents = Vec::new();
        while agents.len() < sessions {
            let channel = self.channel(Role::Agent, self.agents).await;
            self.agents += 1;
            let opening = (0..PER_AGENT.min(sessions - agents.len()))
                .map(|_| Agent::open(channel.clone(), ""));
            agents.extend(join_all(opening).await.into_iter().map(Result::unwrap));
        }
        agents
    }

    /// The most resident memory that the broker has had.
    pub fn broker_megabytes(&self) -> u64 {
        let status = std::fs::read_to_string(format!(
            "/proc/{}/status",
            self.broker.as_ref().unwrap().id()
        ))
        .unwrap();
        status
            .split_once("VmHWM:")
            .unwrap()
            .1
            .split_whitespace()
            .next()
            .unwrap()
            .parse::<u64>()
            .unwrap()
            >> 10
    }

    async fn channel(&self, role: Role, number: usize) -> Channel {
        self.rig
            .credentials("default", role, &format!("n{number}"))
            .connect(&self.address)
            .await
            .unwrap()
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        self.kill();
    }
}
