//! A broker that does only what a test tells it, over the real protocol and mutual TLS.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use countersign_proto::digest::sha256_hex;
use countersign_proto::ids::ArtifactId;
use countersign_proto::time::to_wire;
use countersign_proto::v1::host_service_server::{HostService, HostServiceServer};
use countersign_proto::v1::*;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use parking_lot::Mutex;
use testkit::TestCa;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Certificate, Identity, Server, ServerTlsConfig};
use tonic::{Request, Response, Status, Streaming};

type Outgoing = mpsc::UnboundedSender<Result<LinkResponse, Status>>;

#[derive(Default)]
pub struct Broker {
    pub state: Mutex<State>,
    next_call: AtomicU64,
}

#[derive(Default)]
pub struct State {
    pub hellos: Vec<Hello>,
    pub events: Vec<SessionEvent>,
    pub artifacts: HashMap<String, Bytes>,
    pub frames: usize,
    /// Refuse links and transfers, as a broker that is down would.
    pub away: bool,
    /// Leave every session out of Welcome.
    pub forgetful: bool,
    pub grace: Option<Duration>,
    link: Option<Outgoing>,
    waiting: HashMap<u64, oneshot::Sender<Option<reply::Result>>>,
}

struct Service(Arc<Broker>);

impl Broker {
    /// Listens on loopback, and writes a host's identity to `identity`.
    pub fn start(identity: &Path) -> (Arc<Self>, String) {
        let authority = TestCa::new("test authority");
        authority.write_identity("spiffe://test/default/host/one", identity);

        let (certificate, key) = authority.issue_identity("spiffe://test/default/broker/one");
        let tls = ServerTlsConfig::new()
            .identity(Identity::from_pem(certificate, key))
            .client_ca_root(Certificate::from_pem(authority.pem()));
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into())
            .unwrap()
            .with_nodelay(Some(true));
        let (broker, address) = (
            Arc::<Self>::default(),
            incoming.local_addr().unwrap().to_string(),
        );
        let service = HostServiceServer::new(Service(broker.clone()));
        tokio::spawn(
            Server::builder()
                .tls_config(tls)
                .unwrap()
                .add_service(service)
                .serve_with_incoming(incoming),
        );
        (broker, address)
    }

    /// Sends the call at once.
    pub fn call(
        &self,
        call: Call,
    ) -> impl Future<Output = Result<Option<reply::Result>, Failure>> + use<> {
        let call_id = self.next_call.fetch_add(1, Ordering::Relaxed);
        let (sender, reply) = oneshot::channel();
        let mut state = self.state.lock();
        state.waiting.insert(call_id, sender);
        send(
            state.link.as_ref().unwrap(),
            link_response::Message::Call(Call { call_id, ..call }),
        );
        async move {
            match tokio::time::timeout(Duration::from_secs(90), reply)
                .await
                .expect("the host never replied")
                .unwrap()
            {
                Some(reply::Result::Failure(failure)) => Err(failure),
                other => Ok(other),
            }
        }
    }

    pub fn is_linked(&self) -> bool {
        self.state.lock().link.is_some()
    }

    /// Ends the link, and refuses new ones until `away` is cleared.
    pub fn go_away(&self) {
        let mut state = self.state.lock();
        state.away = true;
        let _ = state
            .link
            .take()
            .unwrap()
            .send(Err(Status::unavailable("gone")));
    }

    pub fn keep(&self, name: &str, content: Bytes) -> Artifact {
        let artifact = Artifact {
            artifact_id: ArtifactId::generate().to_string(),
            name: name.into(),
            size: content.len() as u64,
            sha256: sha256_hex(&content),
            ..Artifact::default()
        };
        self.state
            .lock()
            .artifacts
            .insert(artifact.artifact_id.clone(), content);
        artifact
    }

    fn hear(&self, message: link_request::Message, link: &Outgoing) {
        let mut state = self.state.lock();
        match message {
            link_request::Message::Hello(hello) => {
                let kept = hello.sessions.iter().filter(|_| !state.forgetful);
                let welcome = Welcome {
                    epoch: state.hellos.len() as u64 + 1,
                    heartbeat: Some(to_wire(Duration::from_secs(10))),
                    grace: Some(to_wire(state.grace.unwrap_or(Duration::from_secs(120)))),
                    session_ids: kept.map(|session| session.session_id.clone()).collect(),
                };
                send(link, link_response::Message::Welcome(welcome));
                state.link = Some(link.clone());
                state.hellos.push(hello);
            }
            link_request::Message::Heartbeat(beat) => {
                send(link, link_response::Message::Heartbeat(beat))
            }
            link_request::Message::Reply(reply) => drop(
                state
                    .waiting
                    .remove(&reply.call_id)
                    .unwrap()
                    .send(reply.result),
            ),
            link_request::Message::Event(event) => state.events.push(event),
            link_request::Message::Attached(_) => {}
        }
    }

    fn present(&self) -> Result<(), Status> {
        if self.state.lock().away {
            Err(Status::unavailable("away"))
        } else {
            Ok(())
        }
    }
}

fn send(link: &Outgoing, message: link_response::Message) {
    let _ = link.send(Ok(LinkResponse {
        message: Some(message),
    }));
}

#[tonic::async_trait]
impl HostService for Service {
    type LinkStream = BoxStream<'static, Result<LinkResponse, Status>>;
    type FetchArtifactStream = BoxStream<'static, Result<FetchArtifactResponse, Status>>;

    async fn link(
        &self,
        request: Request<Streaming<LinkRequest>>,
    ) -> Result<Response<Self::LinkStream>, Status> {
        self.0.present()?;
        let (broker, mut incoming, (link, outgoing)) = (
            self.0.clone(),
            request.into_inner(),
            mpsc::unbounded_channel(),
        );
        tokio::spawn(async move {
            while let Ok(Some(request)) = incoming.message().await {
                broker.hear(request.message.unwrap(), &link);
            }
            broker
                .state
                .lock()
                .link
                .take_if(|current| current.same_channel(&link));
        });
        Ok(Response::new(
            UnboundedReceiverStream::new(outgoing).boxed(),
        ))
    }

    async fn fetch_artifact(
        &self,
        request: Request<FetchArtifactRequest>,
    ) -> Result<Response<Self::FetchArtifactStream>, Status> {
        let content = self.0.state.lock().artifacts[&request.get_ref().artifact_id].clone();
        let chunks: Vec<_> = content
            .chunks(1 << 16)
            .map(|chunk| {
                Ok(FetchArtifactResponse {
                    chunk: content.slice_ref(chunk),
                })
            })
            .collect();
        Ok(Response::new(stream::iter(chunks).boxed()))
    }

    async fn store_artifact(
        &self,
        request: Request<Streaming<StoreArtifactRequest>>,
    ) -> Result<Response<StoreArtifactResponse>, Status> {
        self.0.present()?;
        let (mut parts, mut header, mut content) =
            (request.into_inner(), StoreHeader::default(), Vec::new());
        while let Some(request) = parts.message().await? {
            match request.part.unwrap() {
                store_artifact_request::Part::Header(given) => header = given,
                store_artifact_request::Part::Chunk(chunk) => content.extend(chunk),
            }
        }
        assert_eq!(header.size, content.len() as u64);
        let artifact = Artifact {
            media_type: header.media_type,
            ..self.0.keep(&header.name, content.into())
        };
        Ok(Response::new(StoreArtifactResponse {
            artifact: Some(artifact),
        }))
    }

    async fn stream_frames(
        &self,
        request: Request<Streaming<StreamFramesRequest>>,
    ) -> Result<Response<StreamFramesResponse>, Status> {
        let mut frames = request.into_inner();
        while let Some(request) = frames.message().await? {
            self.0.state.lock().frames += usize::from(request.frame.is_some());
        }
        Ok(Response::new(StreamFramesResponse {}))
    }
}
