// Small things that every part of the page needs. Text only ever enters the page as text.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function percent(probability) {
  return probability < 0.01 ? "<1%" : probability > 0.99 ? ">99%" : `${Math.round(100 * probability)}%`;
}

/** A probability and its threshold, with enough digits to show when it is below. */
export function percents(probability, threshold) {
  let shown = [probability, threshold].map(percent);
  for (let places = 1; probability < threshold && shown[0] === shown[1] && places < 20; places++) {
    shown = [probability, threshold].map((value) => `${(100 * value).toFixed(places)}%`);
  }
  return shown;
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
