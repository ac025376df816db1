//! The commands for which the generated types lag behind Chromium or need a page of `None`s. Each
//! has only the parameters that the host uses.

use std::fmt;

use serde::Serialize;
use serde_json::Value;

use super::SessionId;
use super::protocol::types::Method;

/// Declares `Type = "Domain.method" { required parameters; optional parameters }`.
macro_rules! commands {
    ($($name:ident = $method:literal {
        $($(#[$meta:meta])* $field:ident: $kind:ty),* $(; $($option:ident: $inner:ty),*)?
    })*) => {
        $(
            #[derive(Clone, Default, Serialize)]
            #[serde(rename_all = "camelCase")]
            pub struct $name {
                $($(#[$meta])* pub $field: $kind,)*
                $($(
                    #[serde(skip_serializing_if = "Option::is_none")]
                    pub $option: Option<$inner>,
                )*)?
            }

            impl Method for $name {
                const NAME: &'static str = $method;
                type ReturnObject = super::Ignored;
            }

            /// Without the parameters, which may hold typed text or cookies.
            impl fmt::Debug for $name {
                fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                    formatter.write_str($method)
                }
            }
        )*

        /// Each type's name and its method.
        #[cfg(test)]
        pub const ALL: &[(&str, &str)] = &[$((stringify!($name), $method)),*];
    };
}

commands! {
    CloseBrowser = "Browser.close" {}
    SetPermission = "Browser.setPermission" { permission: Permission, setting: &'static str }

    EnableDom = "DOM.enable" {}
    DescribeNode = "DOM.describeNode" {
        depth: u32, pierce: bool; object_id: String, backend_node_id: i64
    }
    GetBoxModel = "DOM.getBoxModel" { ; object_id: String, backend_node_id: i64 }
    ResolveNode = "DOM.resolveNode" {
        backend_node_id: i64, execution_context_id: i64, object_group: &'static str
    }
    ResolveInPage = "DOM.resolveNode" { backend_node_id: i64 }
    SetFiles = "DOM.setFileInputFiles" {
        files: Vec<String>; object_id: String, backend_node_id: i64
    }
    GetStorageItems = "DOMStorage.getDOMStorageItems" { storage_id: StorageId }
    SetStorageItem = "DOMStorage.setDOMStorageItem" {
        storage_id: StorageId, key: String, value: String
    }

    SetDeviceMetrics = "Emulation.setDeviceMetricsOverride" {
        width: u32, height: u32, device_scale_factor: u32, mobile: bool
    }
    SetGeolocation = "Emulation.setGeolocationOverride" {
        latitude: f64, longitude: f64, accuracy: u32
    }
    SetLocale = "Emulation.setLocaleOverride" { locale: String }
    SetMedia = "Emulation.setEmulatedMedia" { media: String, features: Vec<MediaFeature> }
    SetUserAgent = "Emulation.setUserAgentOverride" {
        user_agent: String, accept_language: String; user_agent_metadata: ClientHints
    }

    // `for_gate` is the extension's own: it then shows bodies, and aborts what waits as it leaves.
    EnableFetch = "Fetch.enable" {
        ; patterns: Vec<RequestPattern>, for_gate: bool, handle_auth_requests: bool
    }
    ContinueRequest = "Fetch.continueRequest" { request_id: String; intercept_response: bool }
    ContinueWithAuth = "Fetch.continueWithAuth" {
        request_id: String, auth_challenge_response: AuthAnswer
    }
    FailRequest = "Fetch.failRequest" { request_id: String, error_reason: String }
    FulfillRequest = "Fetch.fulfillRequest" {
        request_id: String, response_code: u32, response_headers: Vec<Header>, body: String
    }
    GetResponseBody = "Fetch.getResponseBody" { request_id: String }

    CancelDragging = "Input.cancelDragging" {}
    DragEvent = "Input.dispatchDragEvent" { r#type: &'static str, x: f64, y: f64, data: Value }
    KeyEvent = "Input.dispatchKeyEvent" {
        r#type: &'static str, key: String;
        code: String, windows_virtual_key_code: u32, modifiers: u32, text: String,
        unmodified_text: String
    }
    MouseEvent = "Input.dispatchMouseEvent" {
        r#type: &'static str, x: f64, y: f64;
        button: &'static str, buttons: u32, click_count: u32, force: f64, modifiers: u32,
        delta_x: f64, delta_y: f64
    }
    InsertText = "Input.insertText" { text: String }

    CloseStream = "IO.close" { handle: String }
    ReadStream = "IO.read" { handle: String, size: u32 }

    EnableInspector = "Inspector.enable" {}
    EnableLog = "Log.enable" {}

    EnableNetwork = "Network.enable" {
        max_total_buffer_size: u32, max_resource_buffer_size: u32, max_post_data_size: u32
    }
    EmulateNetwork = "Network.emulateNetworkConditionsByRule" {
        matched_network_conditions: Vec<NetworkConditions>
    }
    BypassServiceWorker = "Network.setBypassServiceWorker" { bypass: bool }

    EnablePage = "Page.enable" {}
    AddScript = "Page.addScriptToEvaluateOnNewDocument" {
        source: &'static str, run_immediately: bool; world_name: &'static str
    }
    BringToFront = "Page.bringToFront" {}
    CaptureScreenshot = "Page.captureScreenshot" {
        format: &'static str; quality: u32, clip: Clip, capture_beyond_viewport: bool
    }
    ClosePage = "Page.close" {}
    CreateWorld = "Page.createIsolatedWorld" { frame_id: String, world_name: &'static str }
    GetFrameTree = "Page.getFrameTree" {}
    GetLayoutMetrics = "Page.getLayoutMetrics" {}
    GetHistory = "Page.getNavigationHistory" {}
    Navigate = "Page.navigate" { url: String }
    GoToEntry = "Page.navigateToHistoryEntry" { entry_id: i64 }
    PrintToPdf = "Page.printToPDF" {
        print_background: bool, transfer_mode: &'static str,
        #[serde(rename = "preferCSSPageSize")] prefer_css_page_size: bool,
        #[serde(rename = "generateTaggedPDF")] generate_tagged_pdf: bool
    }
    Reload = "Page.reload" {}
    ResetHistory = "Page.resetNavigationHistory" {}
    AcknowledgeFrame = "Page.screencastFrameAck" { session_id: i64 }
    InterceptChooser = "Page.setInterceptFileChooserDialog" { enabled: bool }
    AllowPrerendering = "Page.setPrerenderingAllowed" { is_allowed: bool }
    StartScreencast = "Page.startScreencast" {
        format: &'static str, quality: u32, max_frames_in_flight: u32, send_last_frame: bool
    }
    StopLoading = "Page.stopLoading" {}
    StopScreencast = "Page.stopScreencast" {}

    EnablePerformance = "Performance.enable" {}
    GetMetrics = "Performance.getMetrics" {}

    EnableRuntime = "Runtime.enable" {}
    CallFunction = "Runtime.callFunctionOn" {
        function_declaration: &'static str, arguments: Vec<Value>, unique_context_id: String,
        return_by_value: bool, await_promise: bool
    }
    CallOnObject = "Runtime.callFunctionOn" {
        function_declaration: String, object_id: String, return_by_value: bool, await_promise: bool
    }
    Evaluate = "Runtime.evaluate" { expression: String; unique_context_id: String }
    EvaluateInContext = "Runtime.evaluate" {
        expression: String, context_id: i64, return_by_value: bool, await_promise: bool
    }
    Resume = "Runtime.runIfWaitingForDebugger" {}
    TerminateExecution = "Runtime.terminateExecution" {}

    ClearCookies = "Storage.clearCookies" {}
    GetCookies = "Storage.getCookies" {}
    SetCookies = "Storage.setCookies" { cookies: Vec<Value> }

    AttachToTarget = "Target.attachToTarget" { target_id: String, flatten: bool }
    CreateTarget = "Target.createTarget" { url: &'static str }
    DetachFromTarget = "Target.detachFromTarget" { session_id: SessionId }
    AutoAttach = "Target.setAutoAttach" {
        auto_attach: bool, wait_for_debugger_on_start: bool, flatten: bool;
        filter: Vec<TargetFilter>
    }
}

#[derive(Clone, Default, Serialize)]
#[serde(tag = "response")]
pub enum AuthAnswer {
    #[default]
    CancelAuth,
    ProvideCredentials {
        username: String,
        password: String,
    },
}

#[derive(Clone, Serialize)]
pub struct Brand {
    pub brand: &'static str,
    pub version: String,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClientHints {
    pub brands: [Brand; 2],
    pub full_version_list: [Brand; 2],
    pub platform: &'static str,
    pub platform_version: &'static str,
    pub architecture: &'static str,
    pub model: &'static str,
    pub mobile: bool,
}

#[derive(Clone, Default, Serialize)]
pub struct Permission {
    pub name: String,
}

#[derive(Clone, Serialize)]
pub struct Clip {
    pub x: f64,
    pub y: f64,
    pub width: f64,
    pub height: f64,
    pub scale: u32,
}

#[derive(Clone, Serialize)]
pub struct Header {
    pub name: &'static str,
    pub value: &'static str,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NetworkConditions {
    url_pattern: &'static str,
    offline: bool,
    latency: u32,
    download_throughput: i32,
    upload_throughput: i32,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum RequestPattern {
    UrlPattern(&'static str),
    #[serde(rename = "urlPattern")]
    OwnUrlPattern(String),
    ResourceType(&'static str),
}

#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StorageId {
    pub security_origin: String,
    pub is_local_storage: bool,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum TargetFilter {
    Type(&'static str),
}

#[derive(Clone, Serialize)]
pub struct MediaFeature {
    pub name: &'static str,
    pub value: String,
}

impl SetDeviceMetrics {
    pub fn desktop((width, height): (u32, u32)) -> Self {
        Self {
            width,
            height,
            device_scale_factor: 1,
            mobile: false,
        }
    }
}

impl AutoAttach {
    /// Has a target's children attached, and new ones paused.
    pub fn paused(filter: Option<Vec<TargetFilter>>) -> Self {
        Self {
            auto_attach: true,
            wait_for_debugger_on_start: true,
            flatten: true,
            filter,
        }
    }
}

impl CaptureScreenshot {
    pub fn jpeg(quality: u32) -> Self {
        Self {
            format: "jpeg",
            quality: Some(quality),
            ..Self::default()
        }
    }
}

impl NetworkConditions {
    /// No connection is made to the addresses that match.
    pub fn offline(url_pattern: &'static str) -> Self {
        Self {
            url_pattern,
            offline: true,
            latency: 0,
            download_throughput: -1,
            upload_throughput: -1,
        }
    }
}

impl Evaluate {
    /// A process answers this once it has dealt with the commands before.
    pub fn ping() -> Self {
        Self {
            expression: "0".into(),
            unique_context_id: None,
        }
    }
}

impl MouseEvent {
    pub fn at(r#type: &'static str, x: f64, y: f64) -> Self {
        Self {
            r#type,
            x,
            y,
            ..Self::default()
        }
    }
}
