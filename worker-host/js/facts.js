// What an element is and what activating it does, as far as its markup tells. An action's effect follows from this.

import { essentialAddress, withoutTokens } from "./address.js";
import { attribute, findAll, is, isTag, lineage, tagOf } from "./dom.js";
import { STEPPED_INPUTS, isSecret, isTextControl } from "./fields.js";
import { captionOf, describe } from "./names.js";
import { refOf } from "./refs.js";
import { CHECKABLE, isEditor, roleOf, setOf } from "./roles.js";
import { plainText, tidy } from "./text.js";

/**
 * @typedef {"plain_link" | "field" | "editor" | "choice" | "opener" | "submit" | "button" | "other"} Kind
 *
 * @typedef {object} Facts
 * @property {string} role
 * @property {string} name
 * @property {Kind} kind
 * @property {"none" | "search" | "other"} form
 * @property {string} origin
 * @property {string} method Of the form that it would submit.
 * @property {string} url Where it leads.
 * @property {string} markup Whatever else in its markup decides what is sent.
 * @property {boolean} secret
 */

/** @type {WeakMap<Element, {title: string, text: string}>} */
const knownByTitle = new WeakMap();

const CHOICES = new Set([...CHECKABLE, ...setOf("combobox listbox slider option tab treeitem")]);
/** Markup by which Rails, Turbo and htmx make a click send a write. */
const WRITES = `[data-method], [data-turbo-method], :not(input, select):is([hx-post], [hx-put], [hx-patch], [hx-delete],
  [data-hx-post], [data-hx-put], [data-hx-patch], [data-hx-delete])`;
const SCRIPTED_LINK = `[onclick], [onmousedown], [onmouseup], [onpointerdown], [onpointerup], [onauxclick], [ondblclick],
  [download]`;
const DECISIVE_ATTRIBUTE =
  /^(onclick|name|target|download|form\w*|(data-)?hx-\w+|data-(.*-)?(id|url|href|method|action|amount|price))$/;
export const RECORDS = "tr, li, [role=row], [role=listitem]";
/** Elements that take a click for themselves. */
export const CONTROLS = `:any-link, button, input, select, textarea, summary, iframe, frame, [onclick], [role=button], [role=link],
  [role=checkbox], [role=radio], [role=switch], [role=menuitem], [role=option], [role=tab], [role=treeitem]`;

/**
 * @param {Element} element
 * @returns {Facts}
 */
export function factsOf(element) {
  const role = roleOf(element);
  const sole = soleControl(element);
  const acting = actingFor(element, sole);
  const form = formOf(acting);
  // A press on an element lands on the control that fills it.
  const inner = sole ? [sole] : [];
  const link = [...lineage(acting), ...inner].find((at) => is(at, ":any-link"));
  const kind = kindOf(element, role, acting, link, sole);
  const submitter = submits(acting) ? acting : form && defaultButton(form);
  /** @type {(name: string) => string | null} */
  const setting = (name) => (submitter && attribute(submitter, `form${name}`)) ?? (form && attribute(form, name));
  const spelt = setting("method")?.toLowerCase();
  const searches =
    spelt === "get" || (spelt !== "post" && spelt !== "dialog" && form && attribute(form, "role") === "search");
  const sends = form !== null && (kind === "submit" || kind === "field" || kind === "choice");
  // A list that reuses a row for another record of the same name may say so only in the row's attributes.
  const row = lineage(element).find((at) => is(at, RECORDS));
  const markup = [acting, ...inner, ...(sends && submitter ? [submitter] : []), ...(row ? [row] : [])].map(
    decisiveMarkup,
  );
  const target = setting("target") ?? document.head?.querySelector("base[target]")?.getAttribute("target");
  return {
    role,
    name: steadyName(element, role),
    kind,
    form: !form ? "none" : searches ? "search" : "other",
    origin: self.origin,
    method: !sends ? "" : spelt === "post" ? "POST" : "GET",
    url: withoutTokens(
      sends ? absolute(setting("action") || essentialAddress(document.URL)) : link ? destinationOf(link) : "",
    ),
    markup: JSON.stringify([markup, setting("enctype"), target, form && attribute(form, "onsubmit")]),
    secret: isSecret(element),
  };
}

/**
 * @param {Element} element
 * @returns {Facts & {ref: string}}
 */
export function boundFacts(element) {
  knownByTitle.delete(element);
  const facts = factsOf(element);
  if (facts.name !== "" && facts.name === titleOf(element))
    knownByTitle.set(element, { title: facts.name, text: element.textContent });
  return { ...facts, ref: refOf(element) };
}

/** @type {(element: Element) => string} */
const titleOf = (element) => tidy(attribute(element, "title") ?? "");

/**
 * An icon that is known by its title keeps that name when our own pointer makes its label appear.
 * @param {Element} element
 * @param {string} role
 */
function steadyName(element, role) {
  const known = knownByTitle.get(element);
  const isRevealed = known?.title === titleOf(element) && known.text === element.textContent && is(element, ":hover");
  return isRevealed ? known.title : captionOf(element, role);
}

/**
 * The control that fills an element and shows the same text, as in <li role=tab><a>. The two are one to a person.
 * @param {Element} element
 */
export function soleControl(element) {
  const [control, ...others] = findAll(element, CONTROLS).filter((found) => found !== element);
  if (!control || others.length > 0 || is(control, "iframe, frame")) return undefined;
  const same = plainText(control) === plainText(element);
  return same && (plainText(control) !== "" || !is(element, CONTROLS) || is(control, "input")) ? control : undefined;
}

/**
 * The element whose default action a click on `element` sets off.
 * @param {Element} element
 * @param {Element | undefined} sole Its sole control.
 */
function actingFor(element, sole) {
  if (sole && submits(sole)) return sole;
  for (const at of lineage(element)) {
    if (isTag(at, "label") && at.control) return at.control;
    if (is(at, ":any-link, button, input, select, textarea, summary")) return at;
  }
  return element;
}

/**
 * @param {Element} element
 * @param {string} role
 * @param {Element} acting
 * @param {Element | undefined} link
 * @param {Element | undefined} sole The sole control of `element`.
 * @returns {Kind}
 */
function kindOf(element, role, acting, link, sole) {
  if (submits(acting)) return "submit";
  if (isTag(element, "textarea") || isEditor(element)) return "editor";
  if (isTextControl(element)) return "field";
  if (isTag(element, "input") && STEPPED_INPUTS.has(element.type)) return element.type === "range" ? "choice" : "field";
  if (acting !== element) {
    // A role on something inside a button, link or label does not make pressing that any less.
    const outer = kindOf(acting, roleOf(acting), acting, link, soleControl(acting));
    return role === "button" ? "button" : outer === "plain_link" && is(element, CONTROLS) ? "other" : outer;
  }
  if ([element, sole ?? element].some((at) => is(at, `${WRITES}, :is(input, button)[type=reset]`)))
    return role === "button" ? "button" : "other";
  if (CHOICES.has(role)) return "choice";
  if (is(element, "summary, [aria-expanded], [aria-haspopup]:not([aria-haspopup=false])")) return "opener";
  if (role === "button" || tagOf(element) === "button") return "button";
  if (/^(textbox|searchbox|spinbutton)$/.test(role)) return "field";
  return link === element && isPlainLink(element) ? "plain_link" : "other";
}

/** @param {Element} link */
function isPlainLink(link) {
  const url = absolute(hrefOf(link));
  const sameDocument = url.includes("#") && url.split("#")[0] === document.URL.split("#")[0];
  return /^https?:/.test(url) && hrefOf(link).trim() !== "" && !sameDocument && !is(link, SCRIPTED_LINK);
}

/** @type {(link: Element) => string} */
const hrefOf = (link) => attribute(link, "href") ?? attribute(link, "xlink:href") ?? "";

/**
 * A link within the document follows the document's address, which a page may keep up to date.
 * @param {Element} link
 */
function destinationOf(link) {
  const href = hrefOf(link).trim();
  return href === "" || href.startsWith("#") ? essentialAddress(absolute("")).split("#")[0] + href : absolute(href);
}

/** @type {(url: string) => string} */
const absolute = (url) => URL.parse(url, document.baseURI)?.href ?? url;

/** @param {Element} element */
export function submits(element) {
  return (
    (isTag(element, "button") || isTag(element, "input")) &&
    /^(submit|image)$/.test(element.type) &&
    element.form !== null
  );
}

/**
 * The form that an element belongs to, or failing that, stands in.
 * @param {Element} element
 * @returns {HTMLFormElement | null}
 */
export function formOf(element) {
  const listed =
    isTag(element, "button") || isTag(element, "input") || isTag(element, "select") || isTag(element, "textarea");
  return (listed ? element.form : null) ?? lineage(element).find((at) => isTag(at, "form")) ?? null;
}

/**
 * The button that Enter in one of the form's fields presses.
 * @param {HTMLFormElement} form
 */
function defaultButton(form) {
  const root = /** @type {Document | ShadowRoot} */ (Node.prototype.getRootNode.call(form));
  return (
    [...root.querySelectorAll(":is(button, input):default")].find(
      (button) => submits(button) && formOf(button) === form,
    ) ?? null
  );
}

/**
 * Describes the button that keeps Enter in a field from submitting its form, by being disabled.
 * @param {Element} field
 */
export function blockingButton(field) {
  const button = isTag(field, "input") && field.form && defaultButton(field.form);
  return button && is(button, ":disabled") ? describe(button) : null;
}

/** @param {Element} element */
function decisiveMarkup(element) {
  const names = Element.prototype.getAttributeNames.call(element).filter((name) => DECISIVE_ATTRIBUTE.test(name));
  if (is(element, "button, [type=submit]")) names.push("value");
  return names.sort().map((name) => [name, attribute(element, name)]);
}
