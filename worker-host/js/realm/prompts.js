// Runs by itself in the page's own world, for two prompts of the browser's that CDP cannot answer. A page that gets round
// it only meets the prompt again.

/**
 * @param {any} owner
 * @param {string} name
 * @param {(options: any) => Promise<unknown> | undefined} answer Gives nothing to leave the call to the browser.
 */
function standIn(owner, name, answer) {
  if (!owner?.[name]) return;
  owner[name] = new Proxy(owner[name], {
    apply: (original, self, given) => answer(given[0]) ?? Reflect.apply(original, self, given),
  });
}

/**
 * Refuses as the browser does when a person closes the prompt, so that the page offers its other ways to sign in.
 * @param {CredentialRequestOptions | undefined} options
 */
function declinePasskey(options) {
  // A conditional request shows no prompt, and rightly waits for ever.
  if (!options?.publicKey || options.mediation === "conditional") return undefined;
  // The guard cancels this event, unless a person has the browser.
  if (dispatchEvent(new Event("countersign-passkey", { cancelable: true }))) return undefined;
  return Promise.reject(new DOMException("The operation either timed out or was not allowed.", "NotAllowedError"));
}

/**
 * Opens the chooser of a file input, to which an upload can give files.
 * @param {{multiple?: boolean} | undefined} options
 */
function chooseFiles(options) {
  if (!navigator.userActivation.isActive) return undefined;
  const input = Object.assign(document.createElement("input"), { type: "file", multiple: Boolean(options?.multiple) });
  return new Promise((resolve, reject) => {
    choosing.clear();
    choosing.add(input);
    input.onchange = () => resolve([...(input.files ?? [])].map(handleOf));
    input.oncancel = () => reject(new DOMException("The user aborted a request.", "AbortError"));
    input.click();
  });
}

/** Keeps the input from being collected while its chooser is open. */
const choosing = new Set();

/**
 * A handle that can be read and not written.
 * @param {File} file
 */
function handleOf(file) {
  /** @param {{mode?: string}} [wanted] */
  const permission = async (wanted) => (wanted?.mode === "readwrite" ? "denied" : "granted");
  const members = {
    kind: "file",
    name: file.name,
    getFile: async () => file,
    isSameEntry: async (/** @type {unknown} */ other) => other === handle,
    queryPermission: permission,
    requestPermission: permission,
    createWritable: () => Promise.reject(new DOMException("The file is read-only.", "NotAllowedError")),
  };
  /** @type {FileSystemFileHandle} */
  const handle = Object.create(FileSystemFileHandle.prototype);
  for (const [name, value] of Object.entries(members)) Object.defineProperty(handle, name, { value });
  return handle;
}

for (const name of ["get", "create"]) standIn(self.CredentialsContainer?.prototype, name, declinePasskey);
standIn(self, "showOpenFilePicker", chooseFiles);
