// Make `shown` match `wanted` while touching as little as possible, so that focus, typing and scrolling survive.
// Elements with an id are matched by it. Those marked data-keep belong to the scripts once they are on the page.
function mergeChildren(shown, wanted) {
  const nodes = [...wanted.childNodes].filter((node) => node.nodeType !== Node.TEXT_NODE || hasWords(wanted, node));
  const byId = new Map([...shown.children].filter((node) => node.id).map((node) => [node.id, node]));
  const unnamed = [...shown.childNodes].filter((node) => !node.id);
  const merged = nodes.map((node) => {
    const at = node.id ? -1 : unnamed.findIndex((old) => old.nodeName === node.nodeName);
    const old = at < 0 ? byId.get(node.id) : unnamed.splice(at, 1)[0];
    byId.delete(node.id);
    return old ? mergeNode(old, node) : node;
  });
  const kept = new Set(merged);
  for (const old of [...shown.childNodes]) if (!kept.has(old)) old.remove();
  let next = shown.firstChild;
  for (const node of merged) {
    if (node === next) next = next.nextSibling;
    else shown.insertBefore(node, next);
  }
}

function hasWords(parent, text) {
  return text.data.trim() !== "" || !["MAIN", "TBODY", "UL", "#document-fragment"].includes(parent.nodeName);
}

function mergeNode(old, node) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== node.data) old.data = node.data;
  } else if (!old.hasAttribute("data-keep")) {
    for (const { name } of [...old.attributes]) if (name !== "open" && !node.hasAttribute(name)) old.removeAttribute(name);
    for (const { name, value } of node.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    mergeChildren(old, node);
  }
  return old;
}

function merge(container, html) {
  const focused = document.activeElement;
  mergeChildren(container, Object.assign(document.createElement("template"), { innerHTML: html }).content);
  if (focused.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true }); // It moved.
}
