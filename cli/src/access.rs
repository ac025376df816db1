//! Which broker a command talks to, and as whom.

use std::path::{Path, PathBuf};

use countersign_client::{Admin, Agent, Approver, Connection, Credentials, Home, Result, v1};
use countersign_proto::credentials::ADDRESS_FILE;
use countersign_proto::digest::sha256_hex;
use countersign_proto::identity::Role;

use crate::tokens::Token;

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Connection")]
pub struct AccessArgs {
    /// The broker [default: the one that was joined, or else the one on this machine]
    #[arg(
        long,
        global = true,
        env = "COUNTERSIGN_BROKER",
        value_name = "HOST:PORT",
        hide_env = true
    )]
    broker: Option<String>,
    /// An identity in the home, or its folder [default: the role needed]
    #[arg(
        long,
        global = true,
        env = "COUNTERSIGN_IDENTITY",
        value_name = "NAME|FOLDER",
        hide_env = true
    )]
    identity: Option<String>,
    /// The person for whom the agent acts; narrows the session's owner
    #[arg(long, global = true, value_name = "NAME")]
    actor: Option<String>,
}

#[derive(Clone)]
pub struct Access {
    pub home: Home,
    named: AccessArgs,
    /// The token on whose behalf an MCP server calls, which keeps its sessions from others.
    token: String,
}

impl Access {
    pub fn new(mut named: AccessArgs) -> Result<Self> {
        // Not through clap, which would also hand it to `close-sessions` as a filter.
        named.actor = named
            .actor
            .or_else(|| std::env::var("COUNTERSIGN_ACTOR").ok());
        for setting in [&mut named.broker, &mut named.identity] {
            setting.take_if(|value| value.is_empty());
        }
        Ok(Self {
            home: Home::locate()?,
            named,
            token: String::new(),
        })
    }

    pub fn for_token(&self, token: &Token) -> Self {
        let mut access = self.clone();
        access.token = token.name.clone();
        access.named.identity = token.identity.clone().or(access.named.identity);
        access.named.actor = token.actor.clone().or(access.named.actor);
        access
    }

    /// The folder of the identity that was named, as a path that holds in any working folder.
    pub fn named_identity(&self) -> Option<PathBuf> {
        self.named.identity.as_ref()?;
        std::path::absolute(self.identity_folder(Role::Agent)).ok()
    }

    pub fn named_actor(&self) -> Option<&str> {
        self.named.actor.as_deref()
    }

    /// The command line that learns an action's outcome as the same caller.
    pub fn continuing(&self, action_id: &str, output: Option<&Path>) -> String {
        let output = output.map(|path| path.display().to_string());
        let options = [
            ("broker", &self.named.broker),
            ("identity", &self.named.identity),
            ("actor", &self.named.actor),
            ("output", &output),
        ];

        let mut command = format!("countersign continue {action_id}");
        for (name, value) in options {
            if let Some(Ok(value)) = value.as_deref().map(shlex::try_quote) {
                command += &format!(" --{name} {value}");
            }
        }
        command
    }

    /// Whether the command is left to find the broker on this machine.
    pub fn is_local(&self) -> bool {
        self.named.broker.is_none() && self.joined(Role::Agent).is_none()
    }

    pub fn named_broker(&self) -> Option<&str> {
        self.named.broker.as_deref()
    }

    pub fn address(&self) -> Result<String> {
        self.address_for(self.first_at_hand(&Role::ALL).unwrap_or(Role::Agent))
    }

    /// The first of these roles that has an identity folder.
    pub fn first_at_hand(&self, roles: &[Role]) -> Option<Role> {
        let exists = |role: &Role| self.identity_folder(*role).exists();
        roles.iter().copied().find(exists)
    }

    /// The broker that was named, else the one that this role's identity joined, else the one on
    /// this machine.
    pub fn address_for(&self, role: Role) -> Result<String> {
        let known = self.named.broker.clone().or_else(|| self.joined(role));
        let address = known.map_or_else(|| self.home.address(), Ok);
        address.map_err(|failure| {
            // On a machine that has joined in another role, what is missing is this role's
            // identity.
            let has_joined = Role::ALL.iter().any(|other| self.joined(*other).is_some());
            let missing = self.credentials(role).err();
            missing.filter(|_| has_joined).unwrap_or(failure)
        })
    }

    fn joined(&self, role: Role) -> Option<String> {
        let address =
            std::fs::read_to_string(self.identity_folder(role).join(ADDRESS_FILE)).ok()?;
        Some(address.trim().to_owned()).filter(|address| !address.is_empty())
    }

    pub fn identity_folder(&self, role: Role) -> PathBuf {
        match self.named.identity.as_deref() {
            None => self.home.identity(role.as_str()),
            Some(path)
                if path.contains('/')
                    || (!self.home.identity(path).exists() && Path::new(path).is_dir()) =>
            {
                path.into()
            }
            Some(name) => self.home.identity(name),
        }
    }

    pub fn credentials(&self, role: Role) -> Result<Credentials> {
        Credentials::load(&self.identity_folder(role))
    }

    /// The role in the certificate that would be used for `role`, if it can be loaded.
    pub fn role_held(&self, role: Role) -> Option<Role> {
        Some(self.credentials(role).ok()?.principal().role)
    }

    pub async fn agent(&self) -> Result<Agent> {
        let owner = v1::Owner {
            actor_id: self.named.actor.clone().unwrap_or_default(),
            agent_id: self.token.clone(),
            ..Default::default()
        };
        Ok(Agent::new(self.connect(Role::Agent).await?).for_owner(owner))
    }

    /// Where the home keeps the id of this agent's current session for this actor.
    pub fn session_file(&self) -> Result<PathBuf> {
        let agent = self.credentials(Role::Agent)?.principal().uri();
        let actor = self.named.actor.as_deref().unwrap_or_default();
        let owner = sha256_hex(format!("{agent} {actor}").as_bytes());
        Ok(self.home.path().join("current-sessions").join(owner))
    }

    pub async fn approver(&self) -> Result<Approver> {
        Ok(Approver::new(self.connect(Role::Approver).await?))
    }

    pub async fn admin(&self) -> Result<Admin> {
        Ok(Admin::new(self.connect(Role::Admin).await?))
    }

    /// A client for the calls that an approver and an admin may both make, as whichever of the two
    /// is at hand.
    pub async fn overseer(&self, rather: Role) -> Result<Connection> {
        let at_hand = self.first_at_hand(&[rather, Role::Approver, Role::Admin]);
        self.connect(at_hand.unwrap_or(rather)).await
    }

    async fn connect(&self, role: Role) -> Result<Connection> {
        Connection::open(&self.address_for(role)?, &self.credentials(role)?).await
    }
}
