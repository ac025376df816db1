//! The tools: their names, descriptions and arguments. Arguments that are not listed are ignored,
//! so that prompts written for Playwright MCP, which also sends `element`, keep working.

use std::collections::BTreeMap;

use countersign_proto::text::quoted;
use rmcp::model::{JsonObject, Tool, ToolAnnotations};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::{Failure, Result};

/// Declares each tool once, as a variant of `Call`, an entry of `list` and an arm of `parse`.
macro_rules! tools {
    ($($name:literal $variant:ident($arguments:ty) $access:ident $description:literal)*) => {
        #[derive(Clone, PartialEq)]
        pub(super) enum Call { $($variant($arguments)),* }

        impl Call {
            pub fn tool(&self) -> &'static str {
                match self { $(Self::$variant(_) => $name),* }
            }

            fn access(&self) -> Access {
                match self { $(Self::$variant(_) => Access::$access),* }
            }
        }

        pub(super) fn list() -> Vec<Tool> {
            vec![$(describe::<$arguments>($name, $description, Access::$access)),*]
        }

        /// `None` if there is no such tool.
        pub(super) fn parse(name: &str, arguments: JsonObject) -> Option<Result<Call>> {
            match name {
                $($name => Some(read(name, arguments.into()).map(Call::$variant)),)*
                _ => None,
            }
        }
    };
}

tools! {
    "browser_navigate" Navigate(Navigate) Acts "Load a URL. Opens the browser on first use."
    "browser_navigate_back" Back(Nothing) Acts "Go back to the previous page."
    "browser_navigate_forward" Forward(Nothing) Acts "Go forward to the next page."
    "browser_reload" Reload(Nothing) Acts "Reload the page."
    "browser_snapshot" Snapshot(Snapshot) Reads
        "Read the page from the top as an accessibility snapshot, with a ref for each element that can be acted on."
    "browser_find" Find(Find) Reads "Search the whole page for text, and get the snapshot lines that hold it, with refs."
    "browser_page_text" PageText(PageText) Reads "Read the page as plain text, without refs. Best for articles."
    "browser_click" Click(Click) Acts "Click an element."
    "browser_type" Type(Type) Acts "Replace the content of a field or editor with text."
    "browser_type_secret" TypeSecret(TypeSecret) Acts
        "Fill a field with a stored password or one-time code, by name. You never see its value."
    "browser_fill_form" FillForm(FillForm) Acts "Set several fields in order. Submits nothing."
    "browser_select_option" Select(Select) Acts "Choose options in a dropdown or list, by label or value."
    "browser_press_key" Press(Press) Acts "Press a key or chord."
    "browser_hover" Hover(Element) Acts "Move the pointer over an element."
    "browser_drag" Drag(Drag) Acts "Drag one element onto another."
    "browser_drop" Drop(Drop) Acts "Drop local files or texts on an element, as if from another program."
    "browser_scroll" Scroll(Scroll) Acts
        "Scroll the page or an element, for instance to load more. Other tools scroll to their target by themselves."
    "browser_handle_dialog" Dialog(Dialog) Acts "Accept or dismiss the open alert, confirm or prompt dialog."
    "browser_file_upload" Upload(Upload) Acts "Give local files to a file input, or to a button that opens a file chooser."
    "browser_download" Download(Download) Acts "Click a link or button that yields a file, and save the file locally."
    "browser_tabs" Tabs(Tabs) Acts "List, open, select or close tabs."
    "browser_resize" Resize(Resize) Acts "Resize the tab's viewport."
    "browser_emulate_media" Media(Media) Acts "Set the tab's CSS media features. An empty text resets one."
    "browser_wait_for" Wait(Wait) Reads "Wait for text to appear or disappear, or for some time."
    "browser_take_screenshot" Screenshot(Screenshot) Reads "Take a picture of the page. To act, use a snapshot's refs."
    "browser_mouse_click_xy" ClickAt(ClickAt) Acts
        "Click at a point of your newest screenshot. Refused if the page has changed there. Prefer a ref if there is one."
    "browser_mouse_move_xy" MoveTo(At) Acts "Move the pointer to a point of your newest screenshot."
    "browser_mouse_drag_xy" DragBetween(DragBetween) Acts "Drag from one point of your newest screenshot to another."
    "browser_mouse_wheel" Wheel(Wheel) Acts
        "Turn the wheel: at a point of your newest screenshot, where the last mouse tool left the pointer, or over the page."
    "browser_evaluate" Evaluate(Evaluate) Acts
        "Run a JavaScript function in the page, and get its result. Afterwards no secret can be entered, and a person \
         is asked about more requests, so prefer the other tools."
    "browser_pdf_save" SavePdf(SavePdf) Reads "Save the page as a PDF."
    "browser_console_messages" Console(Console) Reads "List the page's recent console messages."
    "browser_network_requests" Network(Network) Reads "List the browser's recent requests."
    "browser_network_request" Request(Request) Reads "Show one request of that list. Headers and bodies are not kept."
    "browser_batch" Batch(Batch) Acts
        "Call several of these tools in order. Stops at the first that fails or is awaiting_approval."
    "browser_status" Status(Nothing) Reads "Tell what is allowed, who has the browser and what waits for a person."
    "browser_continue" Continue(Continue) Acts
        "Wait again for the decision on an action that is awaiting_approval, and get its outcome. Safe to repeat: \
         the action runs at most once."
    "browser_request_help" Help(Help) Acts
        "Hand the browser to a person, for a sign-in, a second factor or a CAPTCHA. Call it again to keep waiting."
    "browser_close" Close(Nothing) Acts "Close the browser."
}

impl Call {
    /// Whether it can start something in the browser, so that making it twice may differ from once.
    pub fn acts(&self) -> bool {
        match self {
            Self::Tabs(tabs) => tabs.action != TabAction::List,
            Self::Continue(_) => false,
            _ => matches!(self.access(), Access::Acts),
        }
    }

    /// Whether it reads or writes a local file by design.
    pub fn names_files(&self) -> bool {
        match self {
            Self::Screenshot(screenshot) => screenshot.filename.is_some(),
            Self::Drop(drop) => drop.paths.is_some(),
            Self::Batch(batch) => {
                (batch.calls()).is_ok_and(|calls| calls.iter().any(Self::names_files))
            }
            Self::Upload(_) | Self::Download(_) | Self::SavePdf(_) => true,
            _ => self.text_file().is_some(),
        }
    }

    /// The file in which the model wants the text that it reads.
    pub fn text_file(&self) -> Option<&str> {
        let filename = match self {
            Self::Snapshot(it) => &it.filename,
            Self::Find(it) => &it.filename,
            Self::Console(it) => &it.filename,
            Self::Network(it) => &it.filename,
            Self::Request(it) => &it.filename,
            Self::Evaluate(it) => &it.filename,
            _ => return None,
        };
        filename.as_deref().filter(|it| !it.is_empty())
    }
}

pub(super) fn unknown(tool: &str) -> Failure {
    let advice = match tool {
        "browser_mouse_down" | "browser_mouse_up" => {
            "A press is checked as a whole, so click or drag instead."
        }
        "browser_run_code" | "browser_run_code_unsafe" => {
            "No code drives the browser. Use browser_batch for several steps."
        }
        _ => "List the tools.",
    };
    Failure::invalid(format!("There is no tool {}. {advice}", quoted(tool)))
}

enum Access {
    Reads,
    Acts,
}

fn read<T: DeserializeOwned + JsonSchema>(tool: &str, mut arguments: Value) -> Result<T> {
    let read = T::deserialize(&arguments).or_else(|_| {
        super::lenient::conform(&mut arguments, &schema::<T>().into(), "")?;
        T::deserialize(&arguments).map_err(|error| error.to_string())
    });
    let wrong =
        |why| format!("The arguments of {tool} are wrong: {why}. Nothing ran; correct them.");
    read.map_err(wrong).map_err(Failure::invalid)
}

fn describe<T: JsonSchema>(name: &'static str, description: &'static str, access: Access) -> Tool {
    let annotations = ToolAnnotations::new()
        .read_only(matches!(access, Access::Reads))
        .open_world(true);
    Tool::new(name, description, schema::<T>()).with_annotations(annotations)
}

fn schema<T: JsonSchema>() -> JsonObject {
    // Several model APIs take neither `$ref` nor a list of types.
    let plain = |schema: &mut schemars::Schema| {
        if let Some(kind) = schema.get("type").and_then(|kinds| kinds.get(0)).cloned() {
            schema.insert("type".into(), kind);
        }
        if let Some(Value::Array(values)) = schema.get_mut("enum") {
            values.retain(|value| !value.is_null());
        }
        for noise in ["title", "format", "default"] {
            schema.remove(noise);
        }
    };
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| (settings.inline_subschemas, settings.meta_schema) = (true, None))
        .with_transform(schemars::transform::RecursiveTransform(plain));

    let mut root = settings.into_generator().into_root_schema_for::<T>();
    let mut schema = std::mem::take(root.ensure_object());
    let none = Value::Object(JsonObject::new());
    schema.entry("properties").or_insert(none);
    schema
}

/// A ref, however the model copied it, or a selector.
#[derive(Clone, Default, JsonSchema, PartialEq)]
#[schemars(description = "A snapshot's ref, such as e7, or a selector")]
pub(super) struct Ref(pub String);

impl<'de> Deserialize<'de> for Ref {
    fn deserialize<D: Deserializer<'de>>(input: D) -> std::result::Result<Self, D::Error> {
        Ok(Self(crate::action::bare_ref(&String::deserialize(input)?)))
    }
}

/// Playwright MCP resets a media feature with `null`.
fn null_as_empty<'de, D: Deserializer<'de>>(
    input: D,
) -> std::result::Result<Option<String>, D::Error> {
    Ok(Some(Option::deserialize(input)?.unwrap_or_default()))
}

/// Declares the arguments of tools, and the closed sets of words among them.
macro_rules! arguments {
    (@ struct $name:ident { $($(#[$meta:meta])* $field:ident: $kind:ty),* $(,)? }) => {
        #[derive(Clone, Deserialize, JsonSchema, PartialEq)]
        #[serde(rename_all = "camelCase")]
        pub(super) struct $name { $($(#[$meta])* pub $field: $kind),* }
    };
    (@ enum $name:ident $body:tt) => {
        #[derive(Clone, Copy, Deserialize, JsonSchema, PartialEq, PartialOrd)]
        #[serde(rename_all = "lowercase")]
        pub(super) enum $name $body
    };
    ($($keyword:tt $name:ident $body:tt)*) => { $(arguments!(@ $keyword $name $body);)* };
}

arguments! {
    struct Nothing {}
    struct Navigate {
        /// An http or https URL
        url: String,
    }
    struct Snapshot {
        /// Only this element and what it contains
        #[serde(alias = "ref")]
        target: Option<Ref>,
        /// Only the elements that can be acted on
        interactive: Option<bool>,
        /// Only this many levels
        depth: Option<u32>,
        /// Save it there instead
        filename: Option<String>,
        /// Read on from where an earlier result was cut off
        cursor: Option<String>,
    }
    struct Find {
        /// What to look for, in any case
        text: Option<String>,
        /// Instead of text: a regular expression for one snapshot line. Write /like this/i to
        /// ignore case
        regex: Option<String>,
        max_results: Option<u32>,
        filename: Option<String>,
        /// Read on from where an earlier result was cut off
        cursor: Option<String>,
    }
    struct PageText {
        /// Only the text of this element
        #[serde(alias = "ref")]
        target: Option<Ref>,
        /// Read on from where an earlier result was cut off
        cursor: Option<String>,
    }
    struct Element {
        #[serde(alias = "ref")]
        target: Ref,
    }
    struct Click {
        #[serde(alias = "ref")]
        target: Ref,
        double_click: Option<bool>,
        button: Option<Button>,
        /// Keys to hold: Alt, Control, Meta or Shift
        modifiers: Option<Vec<String>>,
    }
    enum Button { Left, Right, Middle }
    struct Type {
        #[serde(alias = "ref")]
        target: Ref,
        text: String,
        /// Press Enter afterwards
        submit: Option<bool>,
        /// Send a key event for each character
        slowly: Option<bool>,
    }
    struct TypeSecret {
        #[serde(alias = "ref")]
        target: Ref,
        /// The secret's name. Leave it empty to be told which names exist
        #[serde(alias = "name", default)]
        secret: String,
        /// Press Enter afterwards
        submit: Option<bool>,
    }
    struct FillForm { fields: Vec<Field> }
    struct Field {
        #[serde(alias = "ref")]
        target: Ref,
        #[serde(rename = "type")]
        kind: FieldKind,
        /// The text; "true" or "false" for a checkbox or radio; the option's label for a combobox
        value: String,
    }
    enum FieldKind { Textbox, Checkbox, Radio, Combobox, Slider }
    struct Select {
        #[serde(alias = "ref")]
        target: Ref,
        values: Vec<String>,
    }
    struct Press {
        /// Such as Enter, ArrowDown, a or Control+a
        key: String,
        /// The element to focus first
        #[serde(alias = "ref")]
        target: Option<Ref>,
    }
    struct Drag {
        #[serde(alias = "startRef")]
        start_target: Ref,
        #[serde(alias = "endRef")]
        end_target: Ref,
    }
    struct Drop {
        #[serde(alias = "ref")]
        target: Ref,
        /// Files under the working folder
        paths: Option<Vec<String>>,
        /// Texts by media type, such as text/plain
        data: Option<BTreeMap<String, String>>,
    }
    struct Resize { width: u32, height: u32 }
    struct Media {
        /// light or dark
        #[serde(default, deserialize_with = "null_as_empty")]
        color_scheme: Option<String>,
        /// reduce or no-preference
        #[serde(default, deserialize_with = "null_as_empty")]
        reduced_motion: Option<String>,
        /// active or none
        #[serde(default, deserialize_with = "null_as_empty")]
        forced_colors: Option<String>,
        /// more or no-preference
        #[serde(default, deserialize_with = "null_as_empty")]
        contrast: Option<String>,
        /// screen or print
        #[serde(default, deserialize_with = "null_as_empty")]
        media: Option<String>,
    }
    struct Scroll {
        /// The element to scroll in or, with no distance, to bring into view
        #[serde(alias = "ref")]
        target: Option<Ref>,
        /// Pixels to the right
        delta_x: Option<i32>,
        /// Pixels down; negative is up. Default: most of a screen
        delta_y: Option<i32>,
    }
    struct Dialog {
        accept: bool,
        /// The answer to a prompt
        prompt_text: Option<String>,
    }
    struct Upload {
        /// The file input, or the button that opens the chooser. Leave it out if a click has opened
        /// one already
        #[serde(alias = "ref")]
        target: Option<Ref>,
        /// Files under the working folder
        paths: Vec<String>,
    }
    struct Download {
        #[serde(alias = "ref")]
        target: Ref,
        /// Where to save it, under the working folder. Default: downloads/, under the site's name
        /// for it
        filename: Option<String>,
    }
    struct Tabs {
        action: TabAction,
        /// The tab to select or close, from 0. Default for close: the selected one
        index: Option<usize>,
        /// What a new tab loads
        url: Option<String>,
        #[schemars(skip)]
        isolated_context: Option<String>,
    }
    enum TabAction { List, New, Close, Select }
    struct Wait {
        /// Seconds to wait; with a text, the longest to wait for it. Default: about 5
        time: Option<f64>,
        /// Text that should appear
        text: Option<String>,
        /// Text that should disappear
        text_gone: Option<String>,
    }
    struct Screenshot {
        /// Only this element
        #[serde(alias = "ref")]
        target: Option<Ref>,
        full_page: Option<bool>,
        #[serde(rename = "type")]
        format: Option<ImageFormat>,
        /// Draw each control's ref on the picture
        refs: Option<bool>,
        /// Also save it, under the working folder
        filename: Option<String>,
    }
    struct At { x: f64, y: f64 }
    struct ClickAt {
        x: f64,
        y: f64,
        button: Option<Button>,
        /// 1 or 2
        click_count: Option<u32>,
    }
    struct DragBetween { start_x: f64, start_y: f64, end_x: f64, end_y: f64 }
    struct Wheel {
        /// Pixels to the right
        delta_x: Option<f64>,
        /// Pixels down; negative is up
        delta_y: Option<f64>,
        x: Option<f64>,
        y: Option<f64>,
    }
    struct Evaluate {
        /// Such as () => document.title, or with a target (element) => element.value
        function: String,
        #[serde(alias = "ref")]
        target: Option<Ref>,
        /// Save the result there instead
        filename: Option<String>,
    }
    struct SavePdf {
        /// Where to save it, under the working folder. Default: downloads/page.pdf
        filename: Option<String>,
    }
    enum ImageFormat { Png, Jpeg }
    struct Console {
        /// The least severe level to include. Default: info
        level: Option<Level>,
        filename: Option<String>,
    }
    enum Level { Debug, Info, Warning, Error }
    struct Network {
        /// Include images, fonts, styles and scripts that loaded
        #[serde(rename = "static")]
        include_static: Option<bool>,
        /// Only URLs that contain this text, or match it as a regular expression
        filter: Option<String>,
        filename: Option<String>,
    }
    struct Request {
        /// Its number in the list
        index: u64,
        #[schemars(skip)]
        part: Option<String>,
        filename: Option<String>,
    }
    struct Batch { steps: Vec<BatchStep> }
    struct BatchStep {
        /// Such as browser_click
        #[serde(alias = "name")]
        tool: String,
        arguments: Option<JsonObject>,
    }
    struct Continue {
        #[serde(rename = "action_id", alias = "actionId")]
        action_id: String,
    }
    struct Help {
        /// What the person should do
        #[serde(default)]
        prompt: String,
        /// Take back a request that nobody has answered
        withdraw: Option<bool>,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parsed(name: &str, arguments: Value) -> Result<Call> {
        parse(name, arguments.as_object().unwrap().clone()).unwrap()
    }

    #[test]
    fn arguments_written_for_playwright_are_understood() {
        let click = parsed(
            "browser_click",
            json!({"element": "Pay button", "ref": "[ref=e7]", "doubleClick": true}),
        );
        assert!(
            matches!(click, Ok(Call::Click(click)) if click.target.0 == "e7" && click.double_click == Some(true))
        );
        let fields = json!({"fields": [{"name": "Agree", "target": "e1", "type": "checkbox", "value": true}]});
        assert!(
            matches!(parsed("browser_fill_form", fields), Ok(Call::FillForm(form)) if form.fields[0].value == "true")
        );
    }

    #[test]
    fn a_value_of_the_wrong_type_is_taken_if_its_meaning_is_plain() {
        let typed = parsed(
            "browser_type",
            json!({"target": "e1", "text": 1250, "submit": "true", "slowly": null}),
        );
        assert!(
            matches!(typed, Ok(Call::Type(it)) if it.text == "1250" && it.submit == Some(true))
        );
        for index in [json!("2"), json!(2.0)] {
            let tabs = parsed("browser_tabs", json!({"action": "select", "index": index}));
            assert!(matches!(tabs, Ok(Call::Tabs(tabs)) if tabs.index == Some(2)));
        }
        for values in [json!("7"), json!(7), json!([7]), json!("[\"7\"]")] {
            let select = parsed(
                "browser_select_option",
                json!({"target": "e1", "values": values}),
            );
            assert!(matches!(select, Ok(Call::Select(select)) if select.values == ["7"]));
        }
    }

    #[test]
    fn a_missing_or_unclear_argument_is_named() {
        for (tool, arguments, words) in [
            (
                "browser_type",
                json!({"target": "e1"}),
                "missing field `text`",
            ),
            (
                "browser_handle_dialog",
                json!({"accept": "no"}),
                "`accept` must be true or false",
            ),
            (
                "browser_tabs",
                json!({"action": "close", "index": 1.5}),
                "`index` must be a whole number",
            ),
            (
                "browser_fill_form",
                json!({"fields": [{"target": "e1", "value": {}}]}),
                "`value` must be a string",
            ),
        ] {
            let failure = parsed(tool, arguments).err().unwrap();
            assert!(failure.message.contains(words), "{failure}");
        }
    }

    #[test]
    fn the_list_is_short_enough_to_send_with_every_prompt() {
        let mut tools = list();
        tools.retain(|tool| super::super::Extras::default().lists(&tool.name));
        let bytes = serde_json::to_string(&tools).unwrap().len();
        assert!(bytes < 14_000, "{bytes}");
    }

    #[test]
    fn schemas_use_only_what_every_model_api_takes() {
        for tool in list() {
            let schema = tool.schema_as_json_value();
            assert_eq!(schema["type"], "object");
            let text = schema.to_string();
            assert!(
                ["$ref", "anyOf", "oneOf", "null"]
                    .iter()
                    .all(|word| !text.contains(word)),
                "{text}"
            );
        }
    }
}
