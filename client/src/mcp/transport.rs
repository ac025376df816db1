//! Gives each tool call its ticket while it is read. `rmcp` then hands every request to a task of
//! its own, and tasks start in no promised order.

use std::sync::Arc;

use rmcp::RoleServer;
use rmcp::model::{ClientJsonRpcMessage, ClientRequest, ServerJsonRpcMessage};
use rmcp::transport::Transport;

use super::Server;

pub(super) struct Ticketing<T> {
    pub inner: T,
    pub server: Arc<Server>,
}

impl<T: Transport<RoleServer>> Transport<RoleServer> for Ticketing<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        self.inner.send(message)
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        let mut message = self.inner.receive().await?;

        if let ClientJsonRpcMessage::Request(envelope) = &mut message
            && let ClientRequest::CallToolRequest(call) = &mut envelope.request
        {
            let state = call.params.request_state.as_deref();
            let kept = state.and_then(|state| self.server.client_roots.kept_ticket(state));
            if let Some(ticket) = kept.or_else(|| self.server.queue.join()) {
                call.extensions.insert(ticket);
            }
        }
        Some(message)
    }

    async fn close(&mut self) -> Result<(), T::Error> {
        self.inner.close().await
    }
}
