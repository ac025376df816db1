//! What each tool does.

use std::collections::BTreeSet;
use std::time::Duration;

use super::answer::Answer;
use super::history::PROMPT;
use super::tools::{self, Button, Call, FieldKind, Level, Ref, TabAction};
use super::turn::Turn;
use crate::v1::action::Kind;
use crate::v1::{self, MouseButton, ObserveOptions, View, form_field};
use crate::{Failure, Reason, Result, action, report};

/// Most of a screen, so that what is read overlaps.
const SCROLL_PIXELS: i32 = 600;
/// The most of a log or a search that one result holds.
pub(super) const RESULT_BYTES: usize = 24_000;

impl Turn<'_> {
    pub async fn run(&self) -> Result<Answer> {
        let browser = &self.server.browser;
        let pointer = super::locked(&self.server.pointer).take_if(|_| self.call.acts());
        let action = match self.call.clone() {
            Call::Navigate(to) => {
                let action = action::navigate(action::complete_url(&to.url));
                let session = browser.session_or_new().await?;
                return self.act_in(&session, action, None).await;
            }
            Call::Back(_) => action::back(),
            Call::Forward(_) => action::forward(),
            Call::Reload(_) => action::reload(),
            Call::Click(arguments) => click(arguments),
            Call::Type(typed) => action::of(Kind::Fill(v1::Fill {
                r#ref: typed.target.0,
                text: typed.text,
                submit: typed.submit == Some(true),
                slowly: typed.slowly == Some(true),
                ..Default::default()
            })),
            Call::TypeSecret(arguments) if arguments.secret.is_empty() => {
                return Err(self.no_secret_named().await);
            }
            Call::TypeSecret(typed) => action::of(Kind::Fill(v1::Fill {
                r#ref: typed.target.0,
                secret: typed.secret,
                submit: typed.submit == Some(true),
                ..Default::default()
            })),
            Call::FillForm(form) => {
                let fields: Result<Vec<_>> = form.fields.into_iter().map(field).collect();
                action::fill_form(fields?)
            }
            Call::Select(select) => action::select(select.target.0, select.values),
            Call::Press(press) => action::of(Kind::Press(v1::Press {
                key: press.key,
                r#ref: or_none(press.target),
            })),
            Call::Hover(over) => action::hover(over.target.0),
            Call::Drag(drag) => action::drag(drag.start_target.0, drag.end_target.0),
            Call::Scroll(by) => match (by.target, by.delta_x, by.delta_y) {
                (None, None, None) => action::scroll("", 0, SCROLL_PIXELS),
                (target, x, y) => action::scroll(or_none(target), x.unwrap_or(0), y.unwrap_or(0)),
            },
            Call::ClickAt(arguments) => self.click_at(arguments)?,
            Call::MoveTo(arguments) => self.move_to(arguments)?,
            Call::DragBetween(arguments) => self.drag_between(arguments)?,
            Call::Wheel(arguments) => self.wheel(arguments, pointer)?,
            Call::SavePdf(arguments) => return self.save_pdf(arguments).await,
            Call::Dialog(dialog) if dialog.accept => action::accept_dialog(dialog.prompt_text),
            Call::Dialog(_) => action::dismiss_dialog(),
            Call::Wait(arguments) => wait(arguments)?,
            Call::Upload(arguments) => self.upload(arguments).await?,
            Call::Download(tools::Download { target, filename }) => {
                let named = filename.as_deref().unwrap_or("downloads/file");
                self.roots().await?.admit_file(named)?;
                let (session, action) = (browser.session().await?, action::download(target.0));
                return self.act_in(&session, action, filename).await;
            }
            // Ignoring it would leave the model believing that the tab has cookies of its own.
            Call::Tabs(tabs) if !tabs.isolated_context.as_deref().is_none_or(str::is_empty) => {
                let why = "All tabs share their cookies, so none was opened. Omit isolatedContext.";
                return Err(Failure::invalid(why));
            }
            Call::Tabs(tabs) => match (tabs.action, tabs.index) {
                (TabAction::List, _) => {
                    let tabs = browser.session().await?.view(View::Summary).await?.tabs;
                    return Ok(Answer::default().quote(&report::tabs(&tabs)));
                }
                (TabAction::New, _) => {
                    action::open_tab(action::complete_url(&tabs.url.unwrap_or_default()))
                }
                (TabAction::Select, None) => {
                    return Err(Failure::invalid("Give the index of the tab to select."));
                }
                (TabAction::Select, Some(index)) => {
                    action::select_tab(browser.session().await?.tab_id(index).await?)
                }
                (TabAction::Close, Some(index)) => {
                    action::close_tab(browser.session().await?.tab_id(index).await?)
                }
                (TabAction::Close, None) => action::close_tab(""),
            },
            Call::Snapshot(part) => {
                let view = match part.interactive {
                    Some(true) => View::Interactive,
                    Some(false) | None => View::Full,
                };
                return self.read(view, part.target, "", part.cursor).await;
            }
            Call::Find(find) => {
                let text = find.text.filter(|text| !text.trim().is_empty());
                return match (text, find.regex.filter(|regex| !regex.is_empty())) {
                    (Some(text), None) => self.read(View::Full, None, &text, find.cursor).await,
                    (None, Some(regex)) => self.find_pattern(&regex, find.cursor).await,
                    _ => Err(Failure::invalid("Give either `text` or `regex`.")),
                };
            }
            Call::PageText(text) => {
                return self.read(View::Text, text.target, "", text.cursor).await;
            }
            Call::Screenshot(arguments) => return self.screenshot(arguments).await,
            Call::Console(arguments) => return self.console(arguments).await,
            Call::Network(arguments) => return self.network(arguments).await,
            Call::Continue(on) => return self.carry_on(on.action_id.trim()).await,
            Call::Help(arguments) => return self.help(arguments).await,
            Call::Close(_) => {
                let news = if browser.close().await? {
                    "The browser is closed."
                } else {
                    "No browser was open."
                };
                return Ok(Answer::default().say(news));
            }
        };
        self.act(action).await
    }

    pub async fn refused(&self, failure: Failure) -> Answer {
        let browser = &self.server.browser;
        match failure.reason() {
            Reason::NotInControl => return self.not_in_control(&failure).await,
            Reason::BrokerUnavailable => browser.disconnect().await,
            Reason::SessionEnded | Reason::HostLost | Reason::BrowserCrashed | Reason::NotFound => {
                if let Some(ended) = browser.ended().await {
                    return Answer::refusal(&ended);
                }
            }
            _ => {}
        }
        match crate::may_have_run(&failure) {
            true => Answer::refusal(&failure)
                .status(crate::Status::Unknown)
                .dispatch(crate::v1::Dispatch::MaybeDispatched),
            false => Answer::refusal(&failure),
        }
    }

    async fn read(
        &self,
        view: View,
        target: Option<Ref>,
        find: &str,
        cursor: Option<String>,
    ) -> Result<Answer> {
        let (more, nothing) = match (view, find.is_empty()) {
            (_, false) => ("browser_find again", "Nothing on the page holds that text."),
            (View::Text, true) => ("browser_page_text again", "There is no text."),
            (_, true) => ("browser_snapshot again", "The page shows nothing."),
        };
        let options = ObserveOptions {
            view: view.into(),
            r#ref: or_none(target),
            find: find.into(),
            cursor: cursor.unwrap_or_default(),
            max_characters: 0,
        };

        let session = self.server.browser.session().await?;
        let mut answer = Answer::default();
        let page = match session.observe(options.clone()).await {
            Err(failure)
                if failure.reason() == Reason::NotInControl
                    && self.resume_if_released().await.is_some() =>
            {
                answer =
                    answer.say("A person had paused or used the browser, and has given it back.");
                session.observe(options).await?
            }
            page => page?,
        };
        if page.snapshot.trim().is_empty() && page.dialog.is_none() {
            answer = answer.say(nothing);
        }
        Ok(answer.page(Vec::new(), &[page], more))
    }

    async fn upload(&self, tools::Upload { target, paths }: tools::Upload) -> Result<v1::Action> {
        countersign_proto::action::at_most("files", paths.len())?;
        let roots = self.roots().await?;
        let files: Vec<_> = paths
            .iter()
            .map(|path| roots.open(path))
            .collect::<Result<_>>()?;

        let agent = self.server.browser.agent().await?;
        let mut stored = Vec::new();
        for (file, name, size) in files {
            let content = tokio::fs::File::from_std(file);
            stored.push(agent.upload_from(&name, size, content).await?);
        }
        Ok(action::upload(or_none(target), &stored))
    }

    async fn console(&self, tools::Console { level }: tools::Console) -> Result<Answer> {
        let session = self.server.browser.session().await?;
        let log = session.console_messages().await?;

        let wanted = |message: &&v1::ConsoleMessage| {
            serde_json::from_value(message.level.as_str().into()).unwrap_or(Level::Info)
                >= level.unwrap_or(Level::Info)
        };
        let messages = log.messages.iter().filter(wanted);
        let lines = messages.map(report::console_message).collect();
        Ok(newest("console messages", lines, log.dropped))
    }

    async fn network(&self, arguments: tools::Network) -> Result<Answer> {
        let session = self.server.browser.session().await?;
        let log = session.network_requests().await?;

        let filter = arguments.filter.unwrap_or_default();
        let resources = ["image", "font", "stylesheet", "script", "media"];
        let pattern = regex::Regex::new(&filter).ok();
        let wanted = |request: &&v1::NetworkRequest| {
            let matches = request.url.contains(&filter)
                || pattern.as_ref().is_some_and(|it| it.is_match(&request.url));
            let resource = resources.contains(&request.r#type.as_str());
            let loaded = resource && request.error.is_empty() && request.status < 400;
            (arguments.include_static == Some(true) || !loaded) && matches
        };
        let requests = log.requests.iter().filter(wanted);
        let lines = requests.map(report::network_request).collect();
        Ok(newest("requests", lines, log.dropped))
    }

    async fn no_secret_named(&self) -> Failure {
        let targets = match async { self.server.browser.agent().await?.targets().await }.await {
            Ok(answer) => answer.targets,
            Err(failure) => return failure,
        };
        let hosts = targets.into_iter().flat_map(|target| target.hosts);
        let secrets = hosts.filter_map(|host| host.info).flat_map(|it| it.secrets);
        let names = Vec::from_iter(secrets.collect::<BTreeSet<_>>());

        let listed = names.join(", ");
        Failure::invalid(match names.len() {
            0 => "No secret is stored. The user can add one with `countersign secret set`.".into(),
            _ => format!("Nothing was typed. Give one of these as `secret`: {listed}."),
        })
    }
}

fn or_none(target: Option<Ref>) -> String {
    target.unwrap_or_default().0
}

pub(super) fn click(click: tools::Click) -> v1::Action {
    let button = match click.button {
        None | Some(Button::Left) => MouseButton::Unspecified,
        Some(Button::Right) => MouseButton::Right,
        Some(Button::Middle) => MouseButton::Middle,
    };
    let keys = click.modifiers.into_iter().flatten();
    let keys = keys.map(|key| key.replace("ControlOrMeta", "Control"));

    action::of(Kind::Click(v1::Click {
        r#ref: click.target.0,
        button: button.into(),
        double: click.double_click == Some(true),
        modifiers: keys.collect(),
    }))
}

fn field(field: tools::Field) -> Result<form_field::Kind> {
    let (Ref(r#ref), value) = (field.target, field.value);
    Ok(match field.kind {
        FieldKind::Textbox | FieldKind::Slider => form_field::Kind::Fill(v1::Fill {
            r#ref,
            text: value,
            ..Default::default()
        }),
        FieldKind::Combobox => form_field::Kind::Select(v1::Select {
            r#ref,
            values: vec![value],
        }),
        FieldKind::Checkbox | FieldKind::Radio => {
            let why =
                "The value of a checkbox or radio must be true or false. No field was changed.";
            let checked = value.trim().to_ascii_lowercase().parse();
            let checked = checked.map_err(|_| Failure::invalid(why))?;
            form_field::Kind::Check(v1::Check { r#ref, checked })
        }
    })
}

fn wait(wait: tools::Wait) -> Result<v1::Action> {
    let why = "`time` must be a number of seconds, and not negative.";
    let limit = wait.time.map(Duration::try_from_secs_f64).transpose();
    let limit = limit.map_err(|_| Failure::invalid(why))?;
    let [text, gone] = [wait.text, wait.text_gone].map(Option::unwrap_or_default);
    if limit.is_none() && text.is_empty() && gone.is_empty() {
        return Err(Failure::invalid("Give `text`, `textGone` or `time`."));
    }

    // Playwright MCP gives up after 5 s. So do some clients, which must get the answer first.
    Ok(action::wait(text, gone, limit.or(Some(PROMPT))))
}

/// The end of a log, as much as fits.
fn newest(what: &str, lines: Vec<String>, dropped: u64) -> Answer {
    let mut bytes = 0;
    let too_old = lines.iter().rposition(|line| {
        bytes += line.len() + 1;
        bytes > RESULT_BYTES
    });
    let (older, shown) = lines.split_at(too_old.map_or(0, |index| index + 1));
    let answer = match (shown.len(), dropped + older.len() as u64) {
        (0, 0) => Answer::default().say(format!("There are no such {what}.")),
        (_, 0) => Answer::default(),
        (_, left_out) => Answer::default().say(format!("{left_out} older {what} are left out.")),
    };
    answer.quote(&shown.join("\n"))
}
