//! Machines that exist only for one test: each is a network namespace on a bridge, which has no way
//! out.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

const INSIDE: &str = "IN_TEST_NETWORK";

/// The bridge. The test's own process is on it, at [`Network::ADDRESS`].
pub struct Network {
    machines: u8,
}

pub struct Machine {
    pub address: String,
    cable: String,
    /// Keeps the namespace alive, and ends when its standard input closes.
    keeper: Child,
}

impl Network {
    pub const ADDRESS: &str = "10.77.0.1";

    /// Runs the calling test again in a new network namespace. There this gives the network; here
    /// it gives `None`, once that run has passed.
    pub async fn enter() -> Option<Self> {
        if std::env::var_os(INSIDE).is_some() {
            let bridge = format!(
                "link add lan type bridge\naddress add {}/24 dev lan",
                Self::ADDRESS
            );
            ip(
                Command::new("ip"),
                &format!("link set lo up\n{bridge}\nlink set lan up"),
            )
            .await;
            return Some(Self { machines: 0 });
        }
        let mut again = Command::new("unshare");
        if !rustix::process::geteuid().is_root() {
            again.args(["--user", "--map-root-user"]);
        }
        again.arg("--net").arg(std::env::current_exe().unwrap());
        again
            .args([
                "--exact",
                std::thread::current().name().unwrap(),
                "--nocapture",
            ])
            .env(INSIDE, "1");
        let output = again.kill_on_drop(true).output().await.unwrap();
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(
            output.status.success() && said.contains("1 passed"),
            "{said}"
        );
        None
    }

    pub async fn add_machine(&mut self) -> Machine {
        self.machines += 1;
        let (address, cable) = (
            format!("10.77.0.{}", self.machines + 1),
            format!("cable{}", self.machines),
        );
        let mut keeper = Command::new("unshare");
        keeper
            .args(["--net", "sh", "-c", "echo; exec cat"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut keeper = keeper.kill_on_drop(true).spawn().unwrap();
        // The line says that the namespace exists.
        assert_eq!(
            BufReader::new(keeper.stdout.as_mut().unwrap())
                .read_line(&mut String::new())
                .await
                .unwrap(),
            1
        );
        let pair = format!(
            "link add {cable} type veth peer name eth0 netns {}",
            keeper.id().unwrap()
        );
        ip(
            Command::new("ip"),
            &format!("{pair}\nlink set {cable} master lan up"),
        )
        .await;
        let machine = Machine {
            address,
            cable,
            keeper,
        };
        let setup = format!(
            "link set lo up\naddress add {}/24 dev eth0\nlink set eth0 up",
            machine.address
        );
        ip(machine.run(&Command::new("ip")), &setup).await;
        machine
    }
}

impl Machine {
    /// The same command, on this machine.
    pub fn run(&self, command: &Command) -> Command {
        let (command, mut there) = (command.as_std(), Command::new("nsenter"));
        there.arg(format!("--net=/proc/{}/ns/net", self.keeper.id().unwrap()));
        there
            .arg(command.get_program())
            .args(command.get_args())
            .kill_on_drop(true);
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => there.env(name, value),
                None => there.env_remove(name),
            };
        }
        there
    }

    /// Its processes go on, and no peer is told: packets just stop arriving.
    pub async fn unplug(&self) {
        ip(Command::new("ip"), &format!("link set {} down", self.cable)).await;
    }

    pub async fn plug_in(&self) {
        ip(Command::new("ip"), &format!("link set {} up", self.cable)).await;
    }
}

async fn ip(mut program: Command, lines: &str) {
    program.args(["-batch", "-"]);
    crate::harness::run(program, &format!("{lines}\n"))
        .await
        .succeeded();
}
