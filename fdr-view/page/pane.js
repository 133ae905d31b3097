// A box that shows an answer, and asks again only when the question changes.

import { byId, messageOf, remark } from "./dom.js";
import { darkScheme } from "./palette.js";
import { following, latestOnly } from "./source.js";

export class Pane {
  asked = "";
  drawn = "";
  /** @type {(() => Node[]) | undefined} */
  draw;
  enqueue = latestOnly();

  /** @param {string} id @param {Source} source */
  constructor(id, source) {
    this.source = source;
    this.box = byId(id);
  }

  /** `look` is what else the drawing depends on. @param {unknown} question @param {unknown} look @param {() => Promise<() => Node[]>} ask */
  show(question, look, ask) {
    const [asked, drawn] = [JSON.stringify(question), JSON.stringify([look, this.box.clientWidth, darkScheme.matches])];
    const [isNew, looksNew] = [asked !== this.asked, drawn !== this.drawn];
    Object.assign(this, { asked, drawn });
    if (isNew) {
      this.draw = undefined;
      this.box.ariaBusy = "true";
      this.box.replaceChildren(remark("Loading…"));
      this.enqueue(async (isWanted) => {
        const progress = (/** @type {string} */ _, /** @type {number} */ share) =>
          this.box.replaceChildren(remark(`Reading the calls… ${Math.floor(100 * share)}%`));
        const draw = await following(this.source, ask(), progress).catch((error) => () => [remark(messageOf(error))]);
        if (isWanted()) {
          this.draw = draw;
          this.redraw();
        }
      });
    } else if (looksNew) {
      this.redraw();
    }
  }

  redraw() {
    const focused = this.box.contains(document.activeElement) && document.activeElement?.id;
    if (this.draw) {
      this.box.replaceChildren(...this.draw());
      this.box.ariaBusy = "false";
    }
    if (focused) {
      document.getElementById(focused)?.focus({ preventScroll: true });
    }
  }
}
