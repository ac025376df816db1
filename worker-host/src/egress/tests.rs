//! The proxy against an invented network. No address named here is ever connected to.

use std::net::{Ipv4Addr, SocketAddr};

use async_trait::async_trait;
use countersign_proto::v1::NetworkRules;
use proptest::prelude::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use url::Host;

use super::*;
use crate::config::Config;

const PUBLIC: &str = "93.184.215.14";
const SPECIAL: &str = "0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.1 100.127.255.255 127.0.0.1 127.255.255.254 169.254.169.254 \
    172.16.0.1 172.31.255.255 192.0.0.8 192.0.2.1 192.31.196.1 192.52.193.1 192.88.99.1 192.168.1.1 192.175.48.1 \
    198.18.0.1 198.19.255.255 198.51.100.1 203.0.113.1 224.0.0.1 239.255.255.250 240.0.0.1 255.255.255.255 \
    :: ::1 ::7f00:1 ::ffff:127.0.0.1 ::ffff:10.0.0.1 64:ff9b::7f00:1 64:ff9b:1::1 100::1 2001::1 2001:2::1 2001:20::1 \
    2001:db8::1 2002:7f00:1::1 2620:4f:8000::1 3fff::1 5f00::1 fc00::1 fd00:ec2::254 fe80::1 fec0::1 ff02::1";

/// Each look-up takes the next answer. Every address echoes, except those that end in 13.
#[derive(Default)]
struct Invented {
    answers: Mutex<VecDeque<Vec<IpAddr>>>,
    asked: Mutex<Vec<String>>,
    dialled: Mutex<Vec<String>>,
}

#[async_trait]
impl Network for Invented {
    async fn resolve(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        self.asked.lock().push(name.into());
        self.answers
            .lock()
            .pop_front()
            .ok_or(io::ErrorKind::NotFound.into())
    }

    async fn dial(&self, address: SocketAddr) -> io::Result<Box<dyn Stream>> {
        self.dialled.lock().push(address.to_string());
        if address.ip().to_string().ends_with(".13") {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        let (near, far) = tokio::io::duplex(1024);
        let (mut from, mut to) = tokio::io::split(far);
        tokio::spawn(async move { tokio::io::copy(&mut from, &mut to).await });
        Ok(Box::new(near))
    }
}

struct Bench {
    network: Arc<Invented>,
    egress: Arc<Egress>,
    blocked: Arc<Mutex<Vec<String>>>,
}

fn policy(public: bool, origins: &[&str], host: &str) -> Policy {
    let origins = origins.iter().map(ToString::to_string).collect();
    let rules = NetworkRules {
        public,
        origins,
        deny_origins: vec!["https://*.denied.test".into()],
    };
    Policy::new(
        "default",
        &rules,
        &Config::parse(&format!("[host.policy]\n{host}"))
            .unwrap()
            .policy,
    )
    .unwrap()
}

impl Bench {
    fn new(policy: Policy) -> Self {
        Self::by_route(policy, Route::default())
    }

    fn by_route(policy: Policy, route: Route) -> Self {
        let (network, blocked) = (
            Arc::<Invented>::default(),
            Arc::<Mutex<Vec<String>>>::default(),
        );
        let seen = blocked.clone();
        let egress = Egress::by_route(network.clone(), route, policy, move |blocked| {
            seen.lock().push(blocked.origin)
        });
        Self {
            network,
            egress,
            blocked,
        }
    }

    fn answer(&self, addresses: &[&str]) {
        self.network.answers.lock().push_back(
            addresses
                .iter()
                .map(|address| address.parse().unwrap())
                .collect(),
        );
    }

    async fn connect(&self, name: &str, port: u16) -> Option<DuplexStream> {
        let (mut browser, proxy) = tokio::io::duplex(1024);
        let egress = self.egress.clone();
        tokio::spawn(async move { egress.relay(proxy).await });
        let request = [
            &[5, 1, 0, 5, 1, 0, 3, name.len() as u8],
            name.as_bytes(),
            &port.to_be_bytes(),
        ]
        .concat();
        browser.write_all(&request).await.unwrap();
        let mut replies = [0; 12];
        browser.read_exact(&mut replies).await.ok()?;
        (replies[3] == 0).then_some(browser)
    }

    /// Whether a byte gets there and back. It is that of TLS on port 443.
    async fn reaches(&self, name: &str, port: u16) -> bool {
        let Some(mut stream) = self.connect(name, port).await else {
            return false;
        };
        echoes(&mut stream, if port == 443 { TLS_HANDSHAKE } else { b'G' }).await
    }

    fn explain(&self, origin: &str) -> String {
        self.egress
            .explain(&origin.parse().unwrap())
            .unwrap()
            .message
    }
}

async fn echoes(stream: &mut DuplexStream, byte: u8) -> bool {
    stream.write_u8(byte).await.is_ok() && stream.read_u8().await.is_ok()
}

#[tokio::test]
async fn an_upstream_proxy_hears_of_no_private_address_and_of_an_unknown_name_only_if_it_resolves()
{
    for (resolve, explained) in [
        ("host", "set `resolve"),
        ("proxy", "the proxy 10.0.0.13:80"),
    ] {
        let table = format!("[host.proxy]\nurl = 'http://10.0.0.13'\nresolve = '{resolve}'");
        let route = Route {
            upstream: crate::Setup::parse(&table).unwrap().environment.proxy,
            client_tls: None,
        };
        let bench = Bench::by_route(policy(true, &[], ""), route);

        bench.answer(&[PUBLIC, "10.0.0.1"]);
        for name in ["rebinding.test", "10.0.0.1", "a.denied.test"] {
            assert!(!bench.reaches(name, 443).await);
        }
        assert!(bench.network.dialled.lock().is_empty());

        assert!(!bench.reaches("outside.test", 443).await);
        assert!(bench.explain("https://outside.test").contains(explained));
    }
}

#[tokio::test]
async fn public_refuses_every_special_range_as_an_address_and_as_one_answer_among_others() {
    let bench = Bench::new(policy(true, &[], ""));
    for address in SPECIAL.split_whitespace() {
        assert!(!bench.reaches(address, 443).await, "{address}");
        bench.answer(&[PUBLIC, address]);
        assert!(
            !bench.reaches("site.test", 443).await,
            "site.test at {address}"
        );
    }
    assert_eq!(*bench.network.dialled.lock(), [""; 0]);
    for address in [
        PUBLIC,
        "100.128.0.1",
        "172.32.0.1",
        "2606:4700::1111",
        "[2a00:1450::1]",
    ] {
        assert!(bench.reaches(address, 443).await, "{address}");
    }
}

#[tokio::test]
async fn an_address_is_judged_as_itself_in_every_spelling() {
    let bench = Bench::new(policy(true, &[], ""));
    for spelling in [
        "2130706433",
        "0x7f000001",
        "0177.0.0.1",
        "127.1",
        "127.0.0.1.",
        "１２７。0。0。1",
        "%31%32%37.1",
        "[::1]",
        "fe80::1%lo",
    ] {
        assert!(!bench.reaches(spelling, 80).await, "{spelling}");
    }
    assert!(bench.network.asked.lock().is_empty() && bench.network.dialled.lock().is_empty());
}

#[tokio::test]
async fn a_name_is_resolved_once_and_only_the_checked_answers_are_dialled() {
    let bench = Bench::new(policy(true, &[], ""));
    bench.answer(&["93.184.215.13", PUBLIC]);
    bench.answer(&["10.0.0.1"]);
    assert!(bench.reaches("rebinding.test", 80).await);
    assert!(!bench.reaches("rebinding.test", 80).await);
    assert_eq!(
        *bench.network.dialled.lock(),
        ["93.184.215.13:80", "93.184.215.14:80"]
    );
    assert!(
        bench
            .explain("http://rebinding.test")
            .contains("--allow http://10.0.0.1")
    );
}

#[tokio::test]
async fn a_refused_name_is_reported_and_never_looked_up() {
    let bench = Bench::new(policy(true, &[], ""));
    for (name, port) in [
        ("a.denied.test", 80),
        ("A.Denied.Test.", 443),
        ("a.denied.test..", 443),
        ("site.test", 22),
    ] {
        assert!(!bench.reaches(name, port).await, "{name}");
    }
    assert!(bench.network.asked.lock().is_empty());
    assert_eq!(
        *bench.blocked.lock(),
        [
            "http://a.denied.test",
            "https://a.denied.test",
            "http://site.test:22"
        ]
    );
    for port in [8443, 34443] {
        assert!(!bench.reaches("site.test", port).await);
    }
    assert_eq!(
        bench.blocked.lock()[3..],
        ["https://site.test:8443", "http://site.test:34443"]
    );
}

#[tokio::test]
async fn a_listed_origin_opens_neither_its_other_ports_nor_its_other_scheme() {
    let bench = Bench::new(policy(false, &["https://10.0.0.1:8443"], ""));
    assert!(
        echoes(
            &mut bench.connect("10.0.0.1", 8443).await.unwrap(),
            TLS_HANDSHAKE
        )
        .await
    );
    assert!(!echoes(&mut bench.connect("10.0.0.1", 8443).await.unwrap(), b'G').await);
    assert!(!bench.reaches("10.0.0.1", 443).await && !bench.reaches(PUBLIC, 443).await);
}

#[tokio::test]
async fn a_new_policy_cuts_the_connections_that_it_refuses() {
    let bench = Bench::new(policy(false, &["http://10.0.0.1", "http://10.0.0.2"], ""));
    let (mut kept, mut cut) = (
        bench.connect("10.0.0.1", 80).await.unwrap(),
        bench.connect("10.0.0.2", 80).await.unwrap(),
    );
    assert!(echoes(&mut kept, b'G').await && echoes(&mut cut, b'G').await);
    bench
        .egress
        .set_policy(policy(false, &["http://10.0.0.1"], ""));
    assert!(echoes(&mut kept, b'G').await && !echoes(&mut cut, b'G').await);
}

#[tokio::test]
async fn the_hosts_policy_narrows_and_never_widens() {
    let bench = Bench::new(policy(
        true,
        &["http://10.0.0.1", "http://10.0.0.2"],
        "origins = ['http://10.0.0.2', 'http://10.0.0.3']",
    ));
    assert!(bench.reaches("10.0.0.2", 80).await);
    for name in ["10.0.0.1", "10.0.0.3", PUBLIC] {
        assert!(!bench.reaches(name, 80).await, "{name}");
    }
    assert!(bench.explain("http://10.0.0.1").contains("[host.policy]"));

    let bench = Bench::new(policy(
        true,
        &["http://10.0.0.1"],
        &format!("deny_origins = ['http://{PUBLIC}']"),
    ));
    bench.answer(&[PUBLIC]);
    assert!(bench.reaches("10.0.0.1", 80).await && !bench.reaches("alias.test", 443).await);
}

#[tokio::test]
async fn a_site_that_is_down_or_mistyped_is_not_blamed_on_the_policy() {
    let bench = Bench::new(policy(true, &[], ""));
    assert!(
        !bench.reaches("mistyped.test", 443).await && !bench.reaches("93.184.215.13", 80).await
    );
    assert!(
        bench
            .explain("https://mistyped.test")
            .contains("name was not found")
    );
    assert!(
        bench
            .explain("http://93.184.215.13")
            .contains("connection refused")
    );
    assert!(bench.blocked.lock().is_empty());
}

fn parse(bytes: &[u8]) -> io::Result<Destination> {
    let mut client = tokio::io::join(bytes, tokio::io::sink());
    futures_util::FutureExt::now_or_never(socks::accept(&mut client)).unwrap()
}

proptest! {
    #[test]
    fn whatever_the_proxy_accepts_is_a_host_in_normal_form(kind in 0u8..6, rest in prop::collection::vec(any::<u8>(), 0..40), name in "[a-cA-C0-9x.:%é-]{0,12}") {
        let named = [&[3, name.len() as u8], name.as_bytes(), &[0, 80]].concat();
        for tail in [[&[kind], rest.as_slice()].concat(), named] {
            if let Ok(Destination { host, .. }) = parse(&[&[5, 1, 0, 5, 1, 0], tail.as_slice()].concat()) {
                prop_assert_eq!(Host::parse(&host.to_string()), Ok(host));
            }
        }
    }

    #[test]
    fn only_connect_is_served(version: u8, command: u8) {
        prop_assert_eq!(parse(&[5, 1, 0, version, command, 0, 1, 1, 2, 3, 4, 0, 80]).is_ok(), (version, command) == (5, 1));
        prop_assert!(parse(&[5, 1, 0, 5, 3, 0, 1, 1, 2, 3, 4, 0, 80]).is_err(), "UDP was granted");
    }

    #[test]
    fn every_spelling_of_an_ipv4_address_is_that_address(number: u32, port: u16) {
        let [a, b, c, d] = number.to_be_bytes();
        for name in [number.to_string(), format!("{number:#x}"), format!("0{a:o}.{b:#x}.{c}.{d}."), format!("{a}.{}", number & 0xff_ffff)] {
            let request = [&[5, 1, 0, 5, 1, 0, 3, name.len() as u8], name.as_bytes(), &port.to_be_bytes()].concat();
            prop_assert_eq!(parse(&request).unwrap(), Destination { host: Host::Ipv4(Ipv4Addr::from(number)), port });
        }
    }
}
