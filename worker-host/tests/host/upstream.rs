//! A host behind an HTTP or SOCKS proxy, which the test runs.

use std::net::Ipv4Addr;
use std::sync::Arc;

use countersign_host::Secrets;
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::lossy_site::{Loss, LossySite, Protocol};
use crate::rig::{Rig, failure_of, start_site, succeeded};
use crate::writes::{approved_click, assert_unanswered};

/// Lets in `dana` with the password `p@ss`. To it, every name means 127.0.0.1.
#[derive(Clone)]
struct Proxy {
    address: String,
    is_socks: bool,
    tunnels: Arc<Mutex<Vec<String>>>,
}

type Client = BufReader<TcpStream>;

impl Proxy {
    async fn start(scheme: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy = Self {
            address: listener.local_addr().unwrap().to_string(),
            is_socks: scheme == "socks5",
            tunnels: Arc::default(),
        };
        let serving = proxy.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(serving.clone().serve(BufReader::new(client)));
            }
        });
        proxy
    }

    async fn serve(self, mut client: Client) -> std::io::Result<()> {
        let (target, granted) = if self.is_socks {
            let granted = &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0][..];
            (socks_target(&mut client).await?, granted)
        } else {
            let granted = &b"HTTP/1.0 200 Connection established\r\n\r\n"[..];
            (http_target(&mut client).await?, granted)
        };
        let Some(target) = target else { return Ok(()) };
        self.tunnels.lock().push(target.clone());

        let (host, port) = target.rsplit_once(':').unwrap();
        let address = host.parse().unwrap_or(Ipv4Addr::LOCALHOST);
        assert!(address.is_loopback());
        let mut site = TcpStream::connect((address, port.parse().unwrap())).await?;
        client.write_all(granted).await?;
        let carried = tokio::io::copy_bidirectional(&mut client, &mut site).await;
        carried.map(drop)
    }

    fn has_carried(&self, origin: &str) -> bool {
        self.tunnels.lock().iter().any(|it| origin.ends_with(it))
    }
}

async fn http_target(client: &mut Client) -> std::io::Result<Option<String>> {
    let mut head = String::new();
    while client.read_line(&mut head).await? > 2 {}
    if !head.contains("Proxy-Authorization: Basic ZGFuYTpwQHNz\r\n") {
        let refusal = b"HTTP/1.1 407 Who\r\nContent-Length: 0\r\n\r\n";
        return client.write_all(refusal).await.map(|()| None);
    }
    Ok(head.split(' ').nth(1).map(Into::into))
}

async fn socks_target(client: &mut Client) -> std::io::Result<Option<String>> {
    async fn counted(client: &mut Client) -> std::io::Result<String> {
        let mut bytes = vec![0; client.read_u8().await?.into()];
        client.read_exact(&mut bytes).await?;
        Ok(String::from_utf8(bytes).unwrap())
    }

    client.read_u8().await?;
    if !counted(client).await?.contains('\u{2}') {
        return client.write_all(&[5, 255]).await.map(|()| None);
    }
    client.write_all(&[5, 2]).await?;
    client.read_u8().await?;
    if [counted(client).await?, counted(client).await?] != ["dana", "p@ss"] {
        return client.write_all(&[1, 1]).await.map(|()| None);
    }
    client.write_all(&[1, 0]).await?;

    let host = match client.read_u32().await?.to_be_bytes() {
        [5, 1, 0, 1] => Ipv4Addr::from(client.read_u32().await?).to_string(),
        _ => counted(client).await?,
    };
    Ok(Some(format!("{host}:{}", client.read_u16().await?)))
}

#[tokio::test]
async fn traffic_goes_through_the_proxy_under_the_policy_and_a_write_goes_once() {
    for scheme in ["http", "socks5"] {
        let proxy = Proxy::start(scheme).await;
        let url = format!("{scheme}://dana:p%40ss@{}", proxy.address);
        let rig = Rig::start(&format!(
            "proxy = {{ url = '{url}', bypass = ['127.0.0.2'] }}"
        ))
        .await;
        let (shop, outside) = (LossySite::start(Protocol::Plain).await, start_site(3).await);
        let named = rig.site.origin.replace("127.0.0.1", "shop.localhost");
        let policy = rig.reaching(&[&shop.origin, &named]);
        let session = rig.try_open(policy).await.unwrap();

        succeeded(session.goto(&named).await);
        assert!(
            proxy.has_carried(&rig.site.origin),
            "by the checked address"
        );
        succeeded(session.goto(&rig.partner.origin).await);
        assert!(!proxy.has_carried(&rig.partner.origin));

        let hop = [("location", &*outside.origin)];
        let refused = session.goto(&rig.site.respond("/hop", 302, &hop, "")).await;
        assert!(failure_of(refused).contains("policy does not let"));
        assert!(!proxy.has_carried(&outside.origin) && outside.hits().is_empty());

        succeeded(session.goto(&shop.checkout(Loss::Close)).await);
        assert_unanswered(approved_click(&session, "Script").await, scheme);
        assert!(shop.take_payments() == 1 && proxy.has_carried(&shop.origin));
    }
}

#[tokio::test]
async fn a_login_comes_from_a_secret_and_the_proxy_can_be_given_names() {
    for scheme in ["http", "socks5"] {
        let proxy = Proxy::start(scheme).await;
        let url = format!("{scheme}://{}", proxy.address);
        let table = format!("proxy = {{ url = '{url}', secret = 'gate', resolve = 'proxy' }}");
        let rig = Rig::start(&table).await;
        let named = rig.site.origin.replace("127.0.0.1", "shop.localhost");
        let open = async || rig.try_open(rig.reaching(&[&named])).await;
        let store = |password: &str| {
            let secrets = Secrets::open(rig.state_dir()).unwrap();
            let origins = [format!("http://{}", proxy.address)];
            (secrets.set_http("gate", "dana", password.into(), &origins)).unwrap();
        };

        assert!(open().await.err().unwrap().message.contains("[host.proxy]"));

        store("mistyped");
        let failure = failure_of(open().await.unwrap().goto(&named).await);
        assert!(failure.contains("refused the user name"), "{failure}");

        store("p@ss");
        succeeded(open().await.unwrap().goto(&named).await);
        assert!(proxy.has_carried(&named));
    }
}

#[tokio::test]
async fn a_proxy_that_fails_is_named_with_its_key_and_never_gone_round() {
    // Bound and not listening, so that it refuses connections and stays ours.
    let dead = tokio::net::TcpSocket::new_v4().unwrap();
    dead.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    let locked = Proxy::start("socks5").await.address;

    for (url, expected) in [
        (format!("http://{}", dead.local_addr().unwrap()), "`url`"),
        (format!("socks5://{locked}"), "set `secret"),
    ] {
        let rig = Rig::start(&format!("proxy.url = '{url}'")).await;
        let session = rig.try_open(rig.policy()).await.unwrap();

        let failure = failure_of(session.goto(&rig.site.origin).await);
        assert!(failure.contains(expected), "{failure}");
        assert!(rig.site.hits().is_empty());
    }
}
