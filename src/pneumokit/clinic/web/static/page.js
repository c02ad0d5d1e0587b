// Small things that every part of the page needs. Text only ever enters the page as text.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function percent(chance) {
  return chance < 0.01 ? "<1%" : chance > 0.99 ? ">99%" : `${Math.round(100 * chance)}%`;
}

/** Wraps a handler, so that its failure is shown and not lost. */
export const reporting = (handler) => async (...values) => {
  byId("fault").textContent = "";
  try {
    await handler(...values);
  } catch (error) {
    byId("fault").textContent = error.message;
  }
};
