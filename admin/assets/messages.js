// The message browser. It loads when asked and not on a timer, so what is being read stays put.

import { get, withQuery } from "./api.js";
import { redriveButton } from "./changes.js";
import { h } from "./dom.js";
import { bytes, count, hexDump, indentJSON, moment, plain, shownSize, words } from "./format.js";
import { icon } from "./icons.js";
import { badge, button, card, empty, entity, facts, search } from "./widgets.js";

export const pageSize = 15;
const states = { ready: ["Ready", "blue"], inFlight: ["In flight", "green"], delayed: ["Delayed", "violet"] };

export const reasonLabel = ({ reason }) => [words(reason), reason === "rejected" ? "red" : "amber"];

export class Browser {
  #trail = []; // where the pages before this one began
  #first = 0;
  #from = 0;
  #find = "";
  #reply = null;
  #problem = null;
  #loads = 0;
  #open = new Set();

  constructor(page) {
    this.page = page;
    this.source = null; // {queue}, {topic, partition} or {topic, scheduled}
  }

  // show begins at a position, from which Previous can go back as far as first.
  show(source, from = 0, first = from) {
    [this.source, this.#trail, this.#first] = [source, [], first];
    return this.load(from);
  }

  async load(from = this.#from) {
    const load = ++this.#loads;
    const outcome = await get("messages", { ...this.source, from, find: this.#find, limit: pageSize }).catch((error) => error);
    if (load !== this.#loads) return;
    [this.#reply, this.#problem] = outcome instanceof Error ? [null, outcome.message] : [outcome, outcome.damage];
    this.#from = from;
    this.page.draw();
  }

  view(...tools) {
    const find = (text) => {
      this.#find = text;
      this.show(this.source);
    };
    const next = () => {
      this.#trail.push(this.#from);
      this.load(this.#reply.next);
    };
    const previous = () => this.load(this.#trail.pop() ?? Math.max(this.#first, this.#from - pageSize));
    const earlier = this.#from > this.#first;
    const more = this.#reply?.next != null;
    return card("Messages",
      [tools, search("Search messages", this.#find, find), button("Refresh", () => this.load(), { symbol: "refresh" })],
      this.#problem && h("p.problem", this.#problem),
      this.#reply && (this.#reply.messages.length ? h("div.messages", this.#reply.messages.map((m) => this.#message(m))) : this.#nothing(more)),
      (more || earlier) && h("footer.pager",
        h("span", "Looking at a message does not take it."),
        button("Previous", previous, { disabled: !earlier }),
        button("Next", next, { disabled: !more })));
  }

  #nothing(more) {
    if (more) return empty("search", "No match so far", `Searched up to position ${count(this.#reply.next)}. Next goes on from there.`);
    return this.#find ? empty("search", "No match", "The search is exact, and case matters.") : empty("check", "No messages", "Refresh to look again.");
  }

  #message(m) {
    const key = `${m.position} ${m.token}`;
    const open = this.#open.has(key);
    const toggle = () => {
      if (!this.#open.delete(key)) this.#open.add(key);
      this.page.draw();
    };
    const death = m.deaths?.[0];
    const label = m.tombstone ? ["Tombstone", "amber"] : death && m.state === "ready" ? reasonLabel(death) : states[m.state];
    return h("article.message", { key },
      h("button.summary", { type: "button", "aria-expanded": String(open), onclick: toggle },
        icon("chevron"),
        h("span.position", count(m.position)),
        h("time", moment(m.time)),
        label && h("span.state", badge(...label)),
        h("bdi.key", plain(m.key ?? m.id ?? m.routingKey).slice(0, 100)),
        h("bdi.preview", plain(m.body).slice(0, 300)),
        h("span.size", bytes(m.size))),
      open && this.#detail(m));
  }

  #detail(m) {
    const texts = ["id", "key", "routingKey", "correlationId", "replyTo"].filter((name) => m[name]).map((name) => [words(name), plain(m[name])]);
    const times = ["time", "due"].filter((name) => m[name]).map((name) => [words(name), moment(m[name])]);
    const others = ["ttl", "priority", "attempts"].filter((name) => m[name]).map((name) => [words(name), m[name]]);
    // A queue's messages move forward as it is consumed, so the search for one begins well before its place.
    const from = this.source.partition == null ? Math.max(0, m.position - 5000) : m.position;
    const canGoBack = this.source.queue && m.state === "ready" && m.deaths?.[0].from.kind === "queue";
    return h("div.detail",
      m.deaths?.map(deathView),
      h("div.columns",
        h("div", h("h3", "Body", typeof m.body !== "string" && shownSize(m.body) < m.size && `, the first ${bytes(shownSize(m.body))}`),
          h("pre.body", m.body.base64 ? hexDump(m.body) : indentJSON(plain(m.body)))),
        h("div", h("h3", "Properties"), facts([...texts, ...times, ...others]),
          m.headers && [h("h3", "Headers"), h("div.headers", facts(m.headers.map((header) => [plain(header.name), plain(header.value)])))])),
      h("div.actions",
        canGoBack && redriveButton(this.page, "Redrive this message", this.source.queue, { message: m.token }, "this message"),
        h("a.button", { href: withQuery("api/body", { ...this.source, from, token: m.token }), download: true }, icon("download"), "Download body")));
  }
}

const deathView = (d) => h("div.death",
  h("div", h("strong", words(d.reason)), " in ", entity(d.from), h("span.faint", d.count > 1 && `${count(d.count)} times, last `, moment(d.time))),
  d.record && h("div.faint", `Offset ${d.record.offset} of ${d.record.topic}, partition ${d.record.partition}`),
  d.cause && h("pre", plain(d.cause)));
