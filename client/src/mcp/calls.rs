//! What each tool does.

use std::collections::BTreeSet;
use std::time::Duration;

use super::answer::Answer;
use super::history::PROMPT;
use super::tools::{self, Button, Call, FieldKind, Ref, TabAction};
use super::turn::Turn;
use crate::v1::action::Kind;
use crate::v1::{self, MouseButton, View, form_field};
use crate::{Failure, Reason, Result, action, report};

/// Most of a screen, so that what is read overlaps.
const SCROLL_PIXELS: i32 = 600;
/// The most of a log or a search that one result holds.
pub(super) const RESULT_BYTES: usize = 24_000;

impl Turn<'_> {
    /// `call` is the turn's own, or a step of it.
    pub async fn run(&self, call: &Call) -> Result<Answer> {
        let browser = &self.server.browser;
        let pointer = super::locked(&self.server.pointer).take_if(|_| call.acts());
        let file = call.text_file();
        let action = match call.clone() {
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
            Call::Evaluate(script) => {
                if let Some(file) = file {
                    self.roots().await?.admit_file(file)?;
                }
                let action = action::evaluate(script.function, or_none(script.target));
                let session = browser.session().await?;
                return self.act_in(&session, action, file.map(Into::into)).await;
            }
            Call::SavePdf(arguments) => return self.save_pdf(arguments).await,
            Call::Dialog(dialog) if dialog.accept => action::accept_dialog(dialog.prompt_text),
            Call::Dialog(_) => action::dismiss_dialog(),
            Call::Wait(arguments) => wait(arguments)?,
            Call::Upload(upload) => {
                action::upload(or_none(upload.target), &self.store(&upload.paths).await?)
            }
            Call::Drop(drop) => {
                let files = self.store(&drop.paths.unwrap_or_default()).await?;
                action::drop_on(drop.target.0, &files, drop.data.into_iter().flatten())
            }
            Call::Resize(tools::Resize { width, height }) => {
                action::of(Kind::Emulate(v1::Emulate {
                    width,
                    height,
                    ..Default::default()
                }))
            }
            Call::Media(media) => action::of(Kind::Emulate(v1::Emulate {
                media: media.media,
                color_scheme: media.color_scheme,
                reduced_motion: media.reduced_motion,
                forced_colors: media.forced_colors,
                contrast: media.contrast,
                ..Default::default()
            })),
            Call::Download(tools::Download { target, filename }) => {
                let usual = self.server.extras.usual_path("file");
                self.roots()
                    .await?
                    .admit_file(filename.as_ref().unwrap_or(&usual))?;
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
            Call::Snapshot(arguments) => return self.snapshot(arguments, file).await,
            Call::Find(arguments) => return self.find(arguments, file).await,
            Call::PageText(arguments) => return self.page_text(arguments).await,
            Call::Screenshot(arguments) => return self.screenshot(arguments).await,
            Call::Console(arguments) => return self.console(arguments, file).await,
            Call::Network(arguments) => return self.network(arguments, file).await,
            Call::Request(arguments) => return self.request(arguments, file).await,
            Call::Batch(batch) => return Box::pin(self.batch(&batch)).await,
            Call::Status(_) => return self.status().await,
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
            Reason::Denied if failure.details.contains_key("origin") => {
                let advice = self.server.extras.origin_advice.iter();
                return advice.fold(Answer::refusal(&failure), Answer::say);
            }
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

    /// Gives local files to the broker.
    async fn store(&self, paths: &[String]) -> Result<Vec<v1::Artifact>> {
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
        Ok(stored)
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

pub(super) fn or_none(target: Option<Ref>) -> String {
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
