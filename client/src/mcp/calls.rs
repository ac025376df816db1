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
        let action = match self.call.clone() {
            Call::Navigate(to) => {
                let action = action::navigate(action::complete_url(&to.url));
                return self
                    .act_in(&browser.session_or_new().await?, action, None)
                    .await;
            }
            Call::Back(_) => action::back(),
            Call::Forward(_) => action::forward(),
            Call::Reload(_) => action::reload(),
            Call::Click(arguments) => click(arguments),
            Call::Type(tools::Type {
                target,
                text,
                submit,
                slowly,
            }) => action::of(Kind::Fill(v1::Fill {
                r#ref: target.0,
                text,
                submit: submit == Some(true),
                slowly: slowly == Some(true),
                ..Default::default()
            })),
            Call::TypeSecret(arguments) if arguments.secret.is_empty() => {
                return Err(self.no_secret_named().await);
            }
            Call::TypeSecret(tools::TypeSecret {
                target,
                secret,
                submit,
            }) => {
                let submit = submit == Some(true);
                action::of(Kind::Fill(v1::Fill {
                    r#ref: target.0,
                    secret,
                    submit,
                    ..Default::default()
                }))
            }
            Call::FillForm(form) => action::fill_form(
                form.fields
                    .into_iter()
                    .map(field)
                    .collect::<Result<Vec<_>>>()?,
            ),
            Call::Select(select) => action::select(select.target.0, select.values),
            Call::Press(press) => action::of(Kind::Press(v1::Press {
                key: press.key,
                r#ref: or_none(press.target),
            })),
            Call::Hover(over) => action::hover(over.target.0),
            Call::Drag(drag) => action::drag(drag.start_target.0, drag.end_target.0),
            Call::Scroll(tools::Scroll {
                target: None,
                delta_x: None,
                delta_y: None,
            }) => action::scroll("", 0, SCROLL_PIXELS),
            Call::Scroll(by) => action::scroll(
                or_none(by.target),
                by.delta_x.unwrap_or(0),
                by.delta_y.unwrap_or(0),
            ),
            Call::Dialog(dialog) if dialog.accept => action::accept_dialog(dialog.prompt_text),
            Call::Dialog(_) => action::dismiss_dialog(),
            Call::Wait(arguments) => wait(arguments)?,
            Call::Upload(arguments) => self.upload(arguments).await?,
            Call::Download(tools::Download { target, filename }) => {
                self.roots()
                    .await?
                    .admit_file(filename.as_deref().unwrap_or("downloads/file"))?;
                return self
                    .act_in(
                        &browser.session().await?,
                        action::download(target.0),
                        filename,
                    )
                    .await;
            }
            // Ignoring it would leave the model believing that the tab has cookies of its own.
            Call::Tabs(tools::Tabs {
                isolated_context: Some(name),
                ..
            }) if !name.is_empty() => {
                return Err(Failure::invalid(
                    "All tabs share their cookies, so none was opened. Omit isolatedContext.",
                ));
            }
            Call::Tabs(tools::Tabs {
                action, index, url, ..
            }) => match (action, index) {
                (TabAction::List, _) => {
                    let tabs = browser.session().await?.view(View::Summary).await?.tabs;
                    return Ok(Answer::default().quote(&report::tabs(&tabs)));
                }
                (TabAction::New, _) => {
                    action::open_tab(action::complete_url(&url.unwrap_or_default()))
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
            Call::Snapshot(tools::Snapshot {
                target,
                interactive,
                cursor,
            }) => {
                let view = if interactive == Some(true) {
                    View::Interactive
                } else {
                    View::Full
                };
                return self.read(view, target, String::new(), cursor).await;
            }
            Call::Find(tools::Find {
                text,
                regex,
                cursor,
            }) => {
                let text = text.filter(|text| !text.trim().is_empty());
                return match (text, regex.filter(|regex| !regex.is_empty())) {
                    (Some(text), None) => self.read(View::Full, None, text, cursor).await,
                    (None, Some(regex)) => self.find_pattern(&regex, cursor).await,
                    _ => Err(Failure::invalid("Give either `text` or `regex`.")),
                };
            }
            Call::PageText(text) => {
                return self
                    .read(View::Text, text.target, String::new(), text.cursor)
                    .await;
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
        find: String,
        cursor: Option<String>,
    ) -> Result<Answer> {
        let (more, nothing) = match (view, find.is_empty()) {
            (_, false) => ("browser_find again", "Nothing on the page holds that text."),
            (View::Text, true) => ("browser_page_text again", "There is no text."),
            (_, true) => ("browser_snapshot again", "The page shows nothing."),
        };
        let cursor = cursor.unwrap_or_default();
        let options = ObserveOptions {
            view: view.into(),
            r#ref: or_none(target),
            find,
            cursor,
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
        let files = paths
            .iter()
            .map(|path| roots.open(path))
            .collect::<Result<Vec<_>>>()?;
        let agent = self.server.browser.agent().await?;
        let mut stored = Vec::new();
        for (file, name, size) in files {
            stored.push(
                agent
                    .upload_from(&name, size, tokio::fs::File::from_std(file))
                    .await?,
            );
        }
        Ok(action::upload(or_none(target), &stored))
    }

    async fn console(&self, tools::Console { level }: tools::Console) -> Result<Answer> {
        let log = self
            .server
            .browser
            .session()
            .await?
            .console_messages()
            .await?;
        let wanted = |message: &&v1::ConsoleMessage| {
            serde_json::from_value(message.level.as_str().into()).unwrap_or(Level::Info)
                >= level.unwrap_or(Level::Info)
        };
        Ok(newest(
            "console messages",
            log.messages
                .iter()
                .filter(wanted)
                .map(report::console_message)
                .collect(),
            log.dropped,
        ))
    }

    async fn network(
        &self,
        tools::Network {
            include_static,
            filter,
        }: tools::Network,
    ) -> Result<Answer> {
        let log = self
            .server
            .browser
            .session()
            .await?
            .network_requests()
            .await?;
        let filter = filter.unwrap_or_default();
        let pattern = regex::Regex::new(&filter).ok();
        let wanted = |request: &&v1::NetworkRequest| {
            let matches = request.url.contains(&filter)
                || pattern.as_ref().is_some_and(|it| it.is_match(&request.url));
            let resource = matches!(
                request.r#type.as_str(),
                "image" | "font" | "stylesheet" | "script" | "media"
            );
            let loaded = resource && request.error.is_empty() && request.status < 400;
            (include_static == Some(true) || !loaded) && matches
        };
        Ok(newest(
            "requests",
            log.requests
                .iter()
                .filter(wanted)
                .map(report::network_request)
                .collect(),
            log.dropped,
        ))
    }

    async fn no_secret_named(&self) -> Failure {
        let targets = match async { self.server.browser.agent().await?.targets().await }.await {
            Ok(answer) => answer.targets,
            Err(failure) => return failure,
        };
        let hosts = targets
            .into_iter()
            .flat_map(|target| target.hosts)
            .filter_map(|host| host.info);
        let names: Vec<_> = hosts
            .flat_map(|info| info.secrets)
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect();
        Failure::invalid(match names.as_slice() {
            [] => "No secret is stored. The user can add one with `countersign secret set`.".into(),
            names => format!(
                "Nothing was typed. Give one of these as `secret`: {}.",
                names.join(", ")
            ),
        })
    }
}

fn or_none(target: Option<Ref>) -> String {
    target.unwrap_or_default().0
}

fn click(
    tools::Click {
        target,
        double_click,
        button,
        modifiers,
    }: tools::Click,
) -> v1::Action {
    let button = match button {
        None | Some(Button::Left) => MouseButton::Unspecified,
        Some(Button::Right) => MouseButton::Right,
        Some(Button::Middle) => MouseButton::Middle,
    };
    let modifiers = modifiers
        .into_iter()
        .flatten()
        .map(|key| key.replace("ControlOrMeta", "Control"))
        .collect();
    let double = double_click == Some(true);
    action::of(Kind::Click(v1::Click {
        r#ref: target.0,
        button: button.into(),
        double,
        modifiers,
    }))
}

fn field(
    tools::Field {
        target: Ref(r#ref),
        kind,
        value,
    }: tools::Field,
) -> Result<form_field::Kind> {
    Ok(match kind {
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
            let checked = value.trim().to_ascii_lowercase().parse().map_err(|_| {
                Failure::invalid(
                    "The value of a checkbox or radio must be true or false. No field was changed.",
                )
            })?;
            form_field::Kind::Check(v1::Check { r#ref, checked })
        }
    })
}

fn wait(
    tools::Wait {
        time,
        text,
        text_gone,
    }: tools::Wait,
) -> Result<v1::Action> {
    let limit = time.map(Duration::try_from_secs_f64).transpose();
    let limit = limit
        .map_err(|_| Failure::invalid("`time` must be a number of seconds, and not negative."))?;
    let [text, gone] = [text, text_gone].map(Option::unwrap_or_default);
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
