//! `browser_status`: what a model may do now, and what it waits for. It opens no session.

use super::answer::Answer;
use super::turn::Turn;
use crate::v1::{self, Controller, InvocationState};
use crate::{Failure, Reason, Result};

impl Turn<'_> {
    pub async fn status(&self) -> Result<Answer> {
        let (browser, name) = (&self.server.browser, &self.server.options.profile);
        let targets = browser.agent().await?.targets().await?.targets;
        let mut profiles = targets.iter().flat_map(|target| &target.profiles);
        let Some(profile) = profiles.find(|profile| profile.name == *name) else {
            let why = format!("The broker has no profile {name} for this agent.");
            return Err(Failure::new(Reason::NotFound, why));
        };
        let mut answer = Answer::default().fact("approval", profile.approval.as_str());
        answer = answer.say(policy(profile));

        let record = match browser.current().await {
            Some(session) => Some(session.record().await?),
            None => None,
        };
        let Some(record) = record.filter(|record| record.end_time.is_none()) else {
            let news = format!(
                "No browser is open; browser_navigate opens one. {}",
                profile.problem
            );
            return Ok(answer.fact("open", false).say(news.trim_end()));
        };
        answer = answer.fact("open", true).say(control(record.controller()));

        let (awaited, mut open) = (self.history().awaited(), Vec::new());
        for id in awaited {
            let Some(record) = self.record_of(&id).await else {
                continue;
            };
            let waits = record.state() == InvocationState::Prepared && record.approval.is_none();
            let stand = if waits {
                "waits for a person"
            } else {
                "no longer waits"
            };
            answer = answer.say(format!(
                "The action {id} {stand}. Call browser_continue with it."
            ));
            open.extend(waits.then_some(id));
        }

        let page = record.activity.unwrap_or_default();
        let page = format!("URL: {}\nTitle: {}", page.url, page.title);
        Ok(answer.fact("awaiting_approval", open).quote(&page))
    }
}

fn policy(profile: &v1::Profile) -> String {
    let asks = match profile.approval.as_str() {
        _ if profile.dry_run => "This is a dry run: nothing that would change a site is sent.",
        "write" | "request" => "What would change a site waits for a person.",
        "none" => "Only what a rule names waits for a person.",
        _ => "An action that may commit something waits for a person.",
    };
    let public = (profile.network == "public").then_some("the public web");
    let listed = profile.origins.iter().map(String::as_str);
    let reach = Vec::from_iter(public.into_iter().chain(listed)).join(", ");
    format!(
        "Profile {}. {asks} The browser can reach: {reach}.",
        profile.name
    )
}

fn control(controller: Controller) -> &'static str {
    match controller {
        Controller::Agent | Controller::Unspecified => "You have the browser.",
        Controller::HumanPending => "Your request for help waits for a person.",
        Controller::Human => "A person has the browser.",
        Controller::ResumePending => "A person has given the browser back. Call browser_snapshot.",
        Controller::Paused => "A person has paused the browser.",
    }
}
