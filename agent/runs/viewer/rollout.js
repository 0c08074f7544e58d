// One rollout: its verdict, a path through it as a transcript, and what it changed in its workspace.

const MARK_TONES = { correct: "right", neutral: "ungraded", incorrect: "wrong" };

function verdictView(task, rollout) {
  const fact = (name, ...body) => html("div", html("dt", name), html("dd", body));
  const parts = rollout.parts.map(([name, reward]) => `${name} ${short(reward)}`).join(", ");
  const answer = rollout.answer == null ? html("span.muted", "nothing") : html("code.answer", marked(rollout.answer));
  return html(
    `dl.verdict.${rollout.status}`,
    fact(
      `Sample ${rollout.sample}`,
      html("b", `${SIGNS[rollout.status]} ${rollout.status}`),
      rollout.judged && " (model-judged)",
    ),
    (task.expected || rollout.answer) && fact("Extracted", answer),
    task.expected && fact(task.expected[0], html("code.gold", marked(task.expected[1]))),
    fact("Reward", short(rollout.reward), parts && html("span.muted", ` ${parts}`)),
    fact("Stop", rollout.usage.stop_reason ?? "failed"),
    rollout.reason && fact("Why", marked(rollout.reason)),
  );
}

/** The text, with each place where the search is found marked. */
function marked(text) {
  return view.query ? text.split(view.query).map((part, place) => (place % 2 ? html("mark", part) : part)) : text;
}

function block(kind, title, text) {
  return html(`div.block.${kind}`, html("h4", marked(title)), html("pre", marked(text.replace(/^\n+/, "").trimEnd())));
}

/** Some steps of a path, of which `earlier` of the model's came before. */
function stepsView(task, rollout, places, earlier = 0) {
  let number = earlier;
  return places.map((place) => {
    const step = rollout.steps[place];
    const shown = step.sampled == null ? inputsView(task, step) : turnView(rollout, step, ++number);
    return [shown, step.returned && block("said", "the harness returned", step.returned)];
  });
}

function inputsView({ question }, step) {
  const input = ([role, text]) => {
    if (step.parent != null || role !== "user" || !question || !text.startsWith(question))
      return block("input", role, text);
    // The question stands above, so only what was added to it is shown.
    return text !== question && block("input", "also told", text.slice(question.length));
  };
  const note = "The context is replaced. From here on, the model reads this in place of all that is above.";
  return [step.replaces && html("p.parting.context", note), step.inputs?.map(input)];
}

function turnView(rollout, step, number) {
  const judgements = [rollout.labels, rollout.marks].map((all) => all.filter((each) => each.step === step.id));
  const asOne = judgements.filter((each) => each.length === 1).flat();
  const inParts = judgements.filter((each) => each.length > 1).flat();
  const heading = html(
    "h3",
    `Step ${number}`,
    html("span.muted", counted(step.sampled, "token"), step.count && `, sampled ${step.count} times`),
    step.value != null && html("span.badge.plain", `value ${step.value.toFixed(2)}`),
    step.reward != null && html("span.badge.paid", `reward ${signed(step.reward)}`),
    asOne.map(badge),
    step.id === firstBad(rollout) && html("span.badge.first", NODES.first),
  );
  return html(
    step.errors?.includes(address.error) ? "section.step.sought" : "section.step",
    heading,
    step.thought && block("thought", "thinking", step.thought),
    step.content?.trim() && block("said", "model", step.content),
    step.calls?.map(([name, text]) => block("call", name, text)),
    step.results?.map(([, text, error]) => block(error ? "result.error" : "result", error ? "error" : "result", text)),
    step.reply && block("result", "user", step.reply),
    inParts.map((each) => html("p.paragraph", badge(each), html("span.muted", each.text))),
  );
}

function badge(each) {
  if (each.mark) return html(`span.badge.${MARK_TONES[each.mark]}`, `${each.by || "person"}: ${each.mark}`);
  const grounds = each.source === "measured" ? `${each.wins} of ${each.trials} right` : each.source;
  return html(`span.badge.${each.good ? "right" : "wrong"}`, `${each.good ? "good" : "bad"}, ${grounds}`);
}

function diffView({ rollout }) {
  if (!rollout.diff) return html("p.muted", "No diff was stored for this rollout.");
  const tone = (line) =>
    /^(--- (a\/|\/dev\/null)|\+\+\+ b\/)/.test(line) ? "file" : { "+": "right", "-": "wrong", " ": "muted" }[line[0]];
  const lines = rollout.diff.replace(/\n$/, "").split("\n");
  return html(
    "pre.diff",
    lines.map((line) => html(`span.${tone(line) ?? "plain"}`, marked(line))),
  );
}
