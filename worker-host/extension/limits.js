// What may pass between the host and a granted tab. The extension decides this alone, whatever the host asks: a command
// that is not listed here is refused, and each listed one stays within its tab.

/** @typedef {Record<string, any>} Parameters */

const COMMANDS = [
  "DOM.describeNode",
  "DOM.discardSearchResults",
  "DOM.enable",
  "DOM.getBoxModel",
  "DOM.getFrameOwner",
  "DOM.performSearch",
  "DOM.resolveNode",
  "DOM.setFileInputFiles",
  "DOMDebugger.getEventListeners",
  "Emulation.setFocusEmulationEnabled",
  "Fetch.continueRequest",
  "Fetch.enable",
  "Fetch.failRequest",
  "Input.cancelDragging",
  "Input.dispatchDragEvent",
  "Input.dispatchKeyEvent",
  "Input.dispatchMouseEvent",
  "Input.insertText",
  "Input.setInterceptDrags",
  "Inspector.enable",
  "Log.enable",
  "Performance.enable",
  "Performance.getMetrics",
  "Network.enable",
  "Network.setBypassServiceWorker",
  "Page.addScriptToEvaluateOnNewDocument",
  "Page.captureScreenshot",
  "Page.close",
  "Page.createIsolatedWorld",
  "Page.enable",
  "Page.getFrameTree",
  "Page.getLayoutMetrics",
  "Page.getNavigationHistory",
  "Page.handleJavaScriptDialog",
  "Page.navigate",
  "Page.navigateToHistoryEntry",
  "Page.reload",
  "Page.screencastFrameAck",
  "Page.setInterceptFileChooserDialog",
  "Page.setPrerenderingAllowed",
  "Page.startScreencast",
  "Page.stopLoading",
  "Page.stopScreencast",
  "Runtime.addBinding",
  "Runtime.callFunctionOn",
  "Runtime.enable",
  "Runtime.evaluate",
  "Runtime.releaseObjectGroup",
  "Runtime.runIfWaitingForDebugger",
  "Runtime.terminateExecution",
  "Target.setAutoAttach",
];

/** Where the host keeps its checked copy of an artifact. */
const UPLOAD = /\/browser-[0-9a-f]{16}\/uploads\/[0-9a-f]{64}\/[\w-]+\/[^/\\]+$/;
const CREDENTIAL_HEADER = /cookie|auth|token|key|secret|session|[cx]srf/i;
const [CONTROL, META, SHIFT] = [2, 4, 8];

/** @param {string | undefined} url */
export const isWebPage = (url) => /^https?:\/\//.test(url ?? "");

/** @param {string | undefined} url */
export const isShareable = (url) => !url || /^(blob:)?https?:\/\/|^about:blank|^chrome-error:/.test(url);

/**
 * The parameters to send. Throws if the command would reach beyond its tab.
 * @param {string} method
 * @param {Parameters} parameters
 * @returns {Parameters}
 */
export function confine(method, parameters) {
  /** @type {(allowed: boolean, what: string) => Parameters} */
  const only = (allowed, what) => {
    if (!allowed) throw new Error(`The extension does not allow ${what}`);
    return parameters;
  };
  only(COMMANDS.includes(method), method);
  switch (method) {
    case "Page.navigate":
      return only(isWebPage(parameters.url) || parameters.url === "about:blank", "an address that is not http(s)");
    case "Page.createIsolatedWorld":
      return { frameId: parameters.frameId, worldName: parameters.worldName };
    case "Target.setAutoAttach":
      // Service workers and shared workers also serve tabs that are not granted.
      return { ...parameters, flatten: true, filter: [{ type: "iframe" }, { type: "worker" }] };
    case "Fetch.continueRequest":
      return { requestId: parameters.requestId };
    case "DOM.setFileInputFiles":
      return only(parameters.files.every(isUpload), "a file that is not an artifact");
    case "Input.dispatchDragEvent":
      return only(!parameters.data?.files?.length, "dropping files");
    case "Input.dispatchMouseEvent":
      return only(parameters.button !== "middle", "the middle button, which pastes the person's selection");
    case "Input.dispatchKeyEvent":
      // With a native code, a key also triggers the browser's own shortcuts.
      return { ...only(!pastes(parameters), "pasting the person's clipboard"), nativeVirtualKeyCode: undefined };
    default:
      return parameters;
  }
}

/**
 * An event's parameters without the person's cookies and credentials, or null if it holds little else.
 * @param {string} method
 * @param {Parameters} parameters
 * @param {boolean} forGate The host judges what the page sends, so it sees a paused request's body and other headers.
 * @returns {Parameters | null}
 */
export function censor(method, parameters, forGate) {
  if (forGate && method === "Fetch.requestPaused") {
    const { headers } = parameters.request;
    for (const name of Object.keys(headers)) if (CREDENTIAL_HEADER.test(name)) headers[name] = "";
    delete parameters.request.postData;
    return parameters;
  }
  if (!/^(Network|Fetch)\./.test(method)) return parameters;
  if (/ExtraInfo$|^Network\.webSocket(Frame|WillSend|Handshake)/.test(method)) return null;
  for (const part of [parameters.request, parameters.response, parameters.redirectResponse].filter(Boolean)) {
    const headers = Object.entries(part.headers ?? {}).filter(([name]) => /^content-/i.test(name));
    part.headers = Object.fromEntries(headers);
    for (const name of ["requestHeaders", "headersText", "postData", "postDataEntries"]) delete part[name];
  }
  delete parameters.responseHeaders;
  return parameters;
}

/** @param {string} path */
const isUpload = (path) => UPLOAD.test(path) && !path.split("/").includes("..");

/** @param {Parameters} key */
function pastes({ commands = [], modifiers = 0, key = "", windowsVirtualKeyCode: code }) {
  const letter = (key.toLowerCase() === "v" || code === 86) && (modifiers & (CONTROL | META)) !== 0;
  const insert = (key === "Insert" || code === 45) && (modifiers & SHIFT) !== 0;
  return letter || insert || key === "Paste" || /paste|yank/i.test(commands.join());
}
