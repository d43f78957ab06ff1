// A list of one log's episodes, and one of them turn by turn.

const endOf = ({ success }) => (success === null ? "error" : success ? "won" : "lost");
const isBadlyFormed = (episode) => episode.turns.some((turn) => !turn.format_valid);
const sum = (values) => values.reduce((a, b) => a + b, 0);
const rewardOf = (turn) => sum(Object.values(turn.rewards));

function token([text, advantage, isChosen], scale) {
  // Blue and orange, which stay apart for most colour-blind readers.
  const colour = advantage >= 0 ? "47, 126, 216" : "232, 119, 26";
  const strength = (0.6 * Math.min(Math.abs(advantage) / scale, 1)).toFixed(3);
  const title = `advantage ${figure(advantage)}${isChosen ? "" : "; forced, so outside the policy's loss"}`;
  const node = html("span", { class: isChosen ? "token" : "token forced", title }, text ?? "\u220e");
  return painted(node, "backgroundColor", `rgba(${colour}, ${strength})`);
}

function seen(frames, text) {
  const pictures = (frames ?? []).filter((url) => String(url).startsWith("data:image/png;base64,"));
  const words = String(text ?? "").replaceAll("<image>", "");
  return [...pictures.map((src) => html("img", { src, alt: "A frame" })), html("pre", { class: "seen faint" }, words)];
}

function descriptions(entries) {
  if (!entries?.length) return null;
  const row = (tag, cells) => html("tr", {}, cells.map((cell) => html(tag, {}, String(cell))));
  return html(
    "table",
    {},
    row("th", ["", "It said", "The truth", "The judge", "Score; F1"]),
    entries.map(({ section, text, truth, verdict, score, f1 }) =>
      row("td", [section, text, truth, verdict ?? "not asked", `${figure(score)}; ${figure(f1)}`]),
    ),
  );
}

function turnOf(turn, number, scale) {
  const flags = [turn.cut_off && "cut off", !turn.format_valid && "bad format", turn.judge_failed && "the judge failed"];
  const paid = Object.entries(turn.rewards).filter(([, amount]) => amount);
  const said = turn.tokens ? turn.tokens.map((each) => token(each, scale)) : turn.reply;
  const acted = turn.actions ? turn.actions.join(", ") || "nothing" : turn.action;
  const isPictured = turn.frames?.length > 0;
  const observed = seen(turn.frames, turn.observation ?? (isPictured ? "" : turn.board));
  // A text task's observation needs more room than a picture's column has.
  const isWide = !isPictured && turn.observation != null;
  return html(
    "article",
    { class: "turn" },
    html("div", {}, html("h3", {}, `Turn ${number + 1}`, flags.filter(Boolean).map((flag) => html("span", { class: "flag" }, flag))), !isWide && observed),
    html(
      "div",
      {},
      isWide && observed,
      turn.summary && !turn.tokens ? html("pre", { class: "summary" }, `Summary: ${turn.summary}`) : null,
      html("pre", { class: "reply" }, said),
      descriptions(turn.descriptions),
      html(
        "div",
        { class: "rewards" },
        html("span", {}, `Ran: ${acted}`),
        html("span", {}, html("b", {}, `Reward ${figure(rewardOf(turn))}`)),
        paid.map(([name, amount]) => html("span", { class: "faint" }, `${name.replaceAll("_", " ")} ${figure(amount)}`)),
      ),
    ),
  );
}

function showEpisode(episode) {
  const sizes = episode.turns.flatMap((turn) => turn.tokens ?? []).map(([, advantage]) => Math.abs(advantage));
  const scale = sizes.reduce((a, b) => Math.max(a, b), 0) || 1;
  const key = [-1, -0.5, 0, 0.5, 1].map((share) => token([figure(share * scale), share * scale, true], scale));
  const about = [episode.source, episode.seed != null && `seed ${episode.seed}`, `stopped by ${episode.stop}`, episode.error];
  const last = seen(episode.final_frames, episode.final_observation ?? (episode.final_frames?.length ? "" : episode.final_board));
  const parts = [
    html("h3", {}, `Episode ${episode.episode}: `, html("span", { class: endOf(episode) }, endOf(episode))),
    html("div", { class: "faint" }, about.filter(Boolean).join("; ")),
    episode.system && html("details", {}, html("summary", {}, "System prompt"), html("pre", {}, episode.system)),
    sizes.length > 0 && html("div", { class: "scale" }, "Advantage ", key, html("span", { class: "faint" }, " Dotted tokens were forced. \u220e is the stop token.")),
    ...episode.turns.map((turn, number) => turnOf(turn, number, scale)),
    episode.turns.length > 0 && html("article", { class: "turn" }, html("div", {}, html("h3", {}, "In the end"), last)),
  ];
  byId("episode").replaceChildren(...parts.filter(Boolean));
}

function showList() {
  const log = RUNS[byId("run").value].logs[byId("log").value] ?? { episodes: [], total: 0 };
  const shown = log.episodes.filter(
    (episode) => !(byId("failures").checked && episode.success) && (!byId("bad-formats").checked || isBadlyFormed(episode)),
  );
  const buttons = shown.map((episode) => {
    const end = html("span", { class: endOf(episode) }, endOf(episode) + (isBadlyFormed(episode) ? ", bad format" : ""));
    const button = html("button", {}, html("span", {}, `${episode.episode} `, end), figure(sum(episode.turns.map(rewardOf))));
    button.addEventListener("click", () => {
      for (const other of buttons) other.setAttribute("aria-current", other === button);
      showEpisode(episode);
    });
    return button;
  });
  const beyond = log.total > log.episodes.length ? `; the log has ${log.total}` : "";
  byId("count").textContent = `${shown.length} of ${log.episodes.length}${beyond}`;
  byId("list").replaceChildren(...buttons);
  byId("episode").replaceChildren("No episode matches.");
  buttons[0]?.click();
}

function showLogs() {
  const { logs } = RUNS[byId("run").value];
  byId("log").replaceChildren(...logs.map(({ label }, value) => html("option", { value }, label)));
  showList();
}

byId("run").append(...RUNS.map(({ name }, value) => html("option", { value }, name)));
byId("run").addEventListener("change", showLogs);
for (const id of ["log", "failures", "bad-formats"]) byId(id).addEventListener("change", showList);
showLogs();
