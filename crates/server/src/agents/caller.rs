//! Tells from a client certificate which Machine's agent is calling.

use std::sync::Arc;

use axum::{extract::FromRequestParts, http::request::Parts};
use stockman_api::MachineId;
use stockman_gateways::Connection;
use stockman_pki::{Holder, ManagerCredentials};

use crate::{peer::Peer, refusal::Refusal, server::Server};

/// An agent needs a few: its long poll, its downloads, and its answers to commands.
const MOST_CONNECTIONS: usize = 32;

/// The caller, which holds the key that its Machine is bound to. Deleting the Machine revokes it.
pub struct Agent {
    pub id: MachineId,
}

/// The user in an agent's certificate.
pub fn user_name(machine: &MachineId) -> String {
    format!("{machine}/{}", machine.uid)
}

fn identify(server: &Server, holder: &Holder) -> Option<Agent> {
    let mut names = holder.user.split('/').map(str::to_owned);
    let id = MachineId { namespace: names.next()?, name: names.next()?, uid: names.next()?.into() };
    let scope = server.view.scope(&id.namespace)?;
    let is_bound = scope.machine(&id)?.resolved_spec()?.agent_key == Some(holder.key);
    let is_agent = holder.group.as_deref() == Some(ManagerCredentials::AGENT_GROUP);
    (is_bound && is_agent).then_some(Agent { id })
}

impl FromRequestParts<Arc<Server>> for Agent {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, server: &Arc<Server>) -> Result<Self, Refusal> {
        let holder = parts.extensions.get::<Peer>().and_then(|peer| peer.0.as_ref());
        let agent = holder.and_then(|holder| identify(server, holder));
        let agent =
            agent.ok_or_else(|| Refusal::forbidden("this is not the agent of any Machine"))?;
        server.agent_pace.wait(&agent.id.uid).await;
        let owner = format!("agent/{}", agent.id.uid);
        if let Some(connection) = parts.extensions.get::<Connection>()
            && !server.gateway.connections.claim(connection, owner, MOST_CONNECTIONS)
        {
            let message = format!("an agent may have {MOST_CONNECTIONS} connections open");
            return Err(Refusal::unavailable(message));
        }
        Ok(agent)
    }
}
