//! `countersign demo`: an order that is held, approved and sent once, a retry, and an order that
//! changes after approval.
//!
//! It uses the real broker, host and browser through the SDK, in a temporary home. What it prints
//! is what they and the shop answered.

mod shop;

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::time::Duration;

use countersign_client::v1::{Invocation, InvocationState};
use countersign_client::{
    Act, Agent, Approver, Failure, Home, Reason, Result, Session, Status, Step, action, report,
};
use serde_json::json;

use self::shop::{REORDER, Shop};
use crate::card::{card, folded};
use crate::decision::until_decided;
use crate::keyboard::{Keyboard, is_yes};
use crate::local::{self, Local};
use crate::output::{
    BAD, BOLD, COMMAND, Exit, FAINT, GOOD, Line, Output, WARY, counted, plain, styled,
};
use crate::signals::Stop;

const ADDRESS: &str = "12 Harbour Road";
const RAISED_PRICE: u32 = 240;
const NEXT: [(&str, &str); 3] = [
    ("countersign up", "runs this for the sites that you use"),
    ("countersign mcp", "connects an agent"),
    (
        "countersign console",
        "opens the web console, to decide and to watch",
    ),
];

#[derive(clap::Args)]
pub struct Args {
    /// Approve without asking, for scripts
    #[arg(long, short)]
    yes: bool,
    /// Only serve the shop, at an address such as 127.0.0.1:3000, for you to practise on
    #[arg(long, value_name = "ADDR", conflicts_with = "yes")]
    shop: Option<SocketAddr>,
}

pub async fn run(args: Args, out: &Output) -> Result<Exit> {
    if let Some(address) = args.shop {
        return serve_shop(address, out).await;
    }
    if out.is_json() && !args.yes {
        let why = "With --json the demo cannot ask you. Add --yes.";
        return Err(Failure::invalid(why));
    }
    let mut stop = Stop::listen()?;
    let folder = tempfile::TempDir::with_prefix("countersign-demo-").map_err(|error| {
        let why = format!("Cannot make a temporary folder: {error}. Set TMPDIR.");
        Failure::internal(why)
    })?;
    let home = Home::at(folder.path());
    let shop = Shop::open(([127, 0, 0, 1], 0).into()).await?;
    let origin = &shop.origin;
    let rules = format!(
        r#"[profiles.default]
        network = "origins"
        origins = ["{origin}"]
        approval = "write"
        rules = [{{ decision = "ask", name = "{REORDER}" }}]"#
    );
    let mut config = countersign_broker::Config::parse(&rules)?;
    local::listen_on(&mut config, ([127, 0, 0, 1], 0).into());

    let promise = ": what you approve is what runs, and it runs at most once.";
    out.line(styled(BOLD, "Countersign").plain(promise));
    let local = Local::start(&home, config, Default::default()).await?;
    let told = async {
        let approver = Approver::new(home.connect("approver").await?);
        let agent = Agent::new(home.connect("agent").await?);
        let session = agent.open("default").await?;
        let scene = format!("A broker, a host with Chromium and a shop at {origin} are running.");
        out.line(styled(FAINT, scene));

        let story = Story {
            out,
            shop: &shop,
            session,
            approver,
            keyboard: (!args.yes).then(Keyboard::new),
            chapter: 0,
        };
        story.tell().await
    };
    let ended = tokio::select! {
        ended = told => ended,
        () = stop.requested() => Err(Failure::new(Reason::Canceled, "The demo was interrupted.")),
    };
    local.stop().await;
    ended
}

async fn serve_shop(address: SocketAddr, out: &Output) -> Result<Exit> {
    let (mut stop, shop) = (Stop::listen()?, Shop::open(address).await?);
    out.say(format!("ready {}/checkout", shop.origin));
    out.value(&json!({ "ready": shop.origin }));
    stop.requested().await;
    Ok(Exit::Done)
}

struct Story<'a> {
    out: &'a Output,
    shop: &'a Shop,
    session: Session,
    approver: Approver,
    /// `None` with `--yes`.
    keyboard: Option<Keyboard>,
    chapter: u32,
}

impl Story<'_> {
    async fn tell(mut self) -> Result<Exit> {
        self.chapter("The agent reads the checkout and fills it in")
            .await;
        let pay = self.fill_in("checkout", "Pay").await?;

        self.chapter("It clicks Pay. That would change the site, so the order waits for you")
            .await;
        let mut first = pay.clone().await?;
        let approved = self.ask(first.decisive(), "order").await?;
        first.continued(pay.clone().await?);
        // Only the click is a stored result. The shop's answer is news.
        first.replayed = false;
        self.outcome(&first).await;

        self.chapter("Suppose the reply was lost, and the agent sends the same request again")
            .await;
        let retry = pay.await?;
        self.outcome(&retry).await;

        self.chapter(
            "A rule can also ask before a click. This time the total changes after you approve",
        )
        .await;
        let pay = self.fill_in("reorder", REORDER).await?;
        self.ask(&pay.clone().prepare().await?, "click").await?;
        self.shop.reprice(RAISED_PRICE).await?;
        let raise = format!("raises the total on the open page to ${RAISED_PRICE}.00");
        self.say("shop", styled(WARY, raise)).await;
        let second = pay.await?;
        self.outcome(&second).await;
        self.session.close().await?;

        self.out.blank();
        for (command, task) in NEXT {
            let command = styled(COMMAND, format!("{command:21}"));
            self.out.line(command.styled(FAINT, task));
        }
        let orders = self.shop.orders();
        let received = counted(orders.len(), "order");
        let title = format!("The shop itself received {received}");
        self.chapter(&title).await;
        for (number, order) in (1..).zip(&orders) {
            let (item, address, total) = (&order.item, &order.address, &order.total);
            let line = format!("   Order {number}: {item}, to {address}, for {total}");
            self.out.say(line);
        }
        let steps = [&first, &retry, &second].map(|step| {
            json!({ "action_id": step.action_id(), "status": step.status().as_str(), "replayed": step.replayed })
        });
        if orders.len() != usize::from(approved)
            || !retry.replayed
            || second.status() == Status::Succeeded
        {
            let why = "The demo did not go as promised. Run `countersign doctor`, and report this.";
            return Err(Failure::internal(why));
        }
        self.out.value(
            &json!({ "first": steps[0], "retry": steps[1], "second": steps[2], "orders": orders }),
        );
        Ok(Exit::Done)
    }

    /// Returns the click on the page's button, not yet sent.
    async fn fill_in(&self, page: &str, button: &str) -> Result<Act> {
        let url = format!("{}/{page}", self.shop.origin);
        let session = &self.session;
        let _ = session.act(action::navigate(&url)).await?.succeeded()?;
        self.say("agent", plain(format!("opens {url}"))).await;
        if self.chapter == 1 {
            self.page(&self.session.snapshot().await?.snapshot).await;
        }

        let field = session.locate("textbox", "Deliver to").await?;
        let fill = action::fill(&field, ADDRESS);
        let _ = session.act(fill).await?.succeeded()?;
        let typed = plain(format!("types \"{ADDRESS}\" into {field}"));
        let typed = typed.styled(FAINT, ", which needs no approval");
        self.say("agent", typed).await;

        let pay = session.locate("button", button).await?;
        Ok(session.act(action::click(pay)).request_id(page))
    }

    /// Shows the card, and returns whether it was approved.
    async fn ask(&mut self, record: &Invocation, what: &str) -> Result<bool> {
        self.out.blank();
        let indent = |line| plain("   ").then(line);
        self.out.lines(card(record).into_iter().map(indent));
        self.out.blank();

        let why = "Declined in the demo.";
        match self.answer(record, what).await? {
            Some(true) => drop(self.approver.approve(record).await?),
            Some(false) => drop(self.approver.deny(&record.action_id, why).await?),
            None => {}
        }
        let record = self.approver.action(&record.action_id).await?;
        let approved = record.approval.is_some() && record.state() != InvocationState::Canceled;
        let verdict = match (approved, self.keyboard.is_some()) {
            (true, true) => styled(GOOD, "approve"),
            (true, false) => styled(GOOD, "approve").styled(FAINT, " (--yes)"),
            (false, _) => styled(BAD, "do not approve"),
        };
        self.say("you", verdict).await;
        Ok(approved)
    }

    /// The answer at the terminal, or `None` if the action stopped waiting first.
    async fn answer(&mut self, record: &Invocation, what: &str) -> Result<Option<bool>> {
        let Some(keyboard) = &mut self.keyboard else {
            return Ok(Some(true));
        };
        if let Ok(link) = self.approver.console_link(None).await {
            let offer = format!("   Answer here, or in the web console: {}", link.url);
            self.out.line(styled(FAINT, offer));
        }
        self.out
            .prompt(styled(BOLD, format!("   Approve this {what}?")).plain(" [y/N]"));
        let (answer, echoed) = tokio::select! {
            answer = keyboard.answer() => (Some(answer), std::io::stdin().is_terminal()),
            () = until_decided(&self.approver, &record.action_id) => (None, false),
        };
        if !echoed {
            self.out.remark(Line::default());
        }

        let nobody =
            "Standard input has ended, so nobody can answer. Run `countersign demo --yes`.";
        match answer {
            Some(None) => Err(Failure::invalid(nobody)),
            answer => Ok(answer.flatten().map(|line| is_yes(&line))),
        }
    }

    async fn outcome(&self, step: &Step) {
        let status = step.status().as_str();
        let line = match step.status() {
            Status::Succeeded if step.replayed => {
                styled(GOOD, status).plain(": the stored result, and no second order")
            }
            Status::Succeeded => {
                let answers = step.writes().map(|write| write.status.to_string());
                let answers = answers.collect::<Vec<_>>().join(", ");
                styled(GOOD, status).plain(format!(
                    ": what you saw was sent, and the shop answered {answers}"
                ))
            }
            Status::Failed if step.failure().map(Failure::reason) == Some(Reason::Stale) => {
                styled(BAD, "refused").plain(format!(". {}", report::fate(step)))
            }
            _ => styled(BAD, status).plain(format!(". {}", report::fate(step))),
        };
        self.say("result", line).await;
        match (report::cause(step), step.observation()) {
            (Some(failure), _) => self.page(&folded(&failure.message).join("\n")).await,
            (None, Some(page)) if !step.replayed => self.page(&page.snapshot).await,
            (None, _) => {}
        }

        let orders = counted(self.shop.orders().len(), "order");
        self.say("shop", plain(format!("has {orders}"))).await;
    }

    async fn chapter(&mut self, title: &str) {
        self.pause(900).await;
        self.chapter += 1;
        self.out.blank();
        self.out
            .line(styled(BOLD, format!("{}. {title}", self.chapter)));
    }

    async fn say(&self, who: &str, what: Line) {
        self.pause(450).await;
        self.out
            .line(styled(COMMAND, format!("   {who:8}")).then(what));
    }

    async fn page(&self, text: &str) {
        for line in text.lines() {
            self.pause(60).await;
            self.out.line(styled(FAINT, format!("{:11}{line}", "")));
        }
    }

    /// Leaves a person time to read. A script gets no pauses.
    async fn pause(&self, milliseconds: u64) {
        if std::io::stdout().is_terminal() && !self.out.is_json() {
            tokio::time::sleep(Duration::from_millis(milliseconds)).await;
        }
    }
}
