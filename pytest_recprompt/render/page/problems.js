
// Looking up a problem, and comparing two cells on it. problems.py writes the data.

for (const section of all("#problems")) {
  const [FIRST, MORE, MOST_SEGMENTS] = [5, 25, 300];
  const data = JSON.parse(document.getElementById("data").textContent);
  const { sides, leftOut } = data;
  const { shared } = data.problems;
  const metric = section.dataset.metric;
  const [selectA, selectB, search] = all(".controls [data-key]", section);
  const [lists, panel] = ["lists", "problem"].map((id) => document.getElementById(id));

  const problems = data.problems.items.map((item) => ({
    ...item,
    dataset: shared[item.dataset],
    type: shared[item.type],
    segments: shared[item.segments].map((pair) => pair.join("=")),
    turns: {},
  }));
  for (const [problem, side, turns] of data.conversations.items) {
    problems[problem].turns[side] = turns.map((turn) => turn.map((place) => data.conversations.shared[place]));
  }
  problems.sort((a, b) => collator.compare(a.dataset, b.dataset) || collator.compare(a.id, b.id));
  const manyDatasets = problems.some((problem) => problem.dataset !== problems[0].dataset);

  function resultOf(problem, side) {
    if (!problem.results[side]) return null;
    const [outcome, ...numbers] = problem.results[side];
    const [score, ranked, size, top, outside, grades, ending, edited, filled] = shared[outcome];
    const missed = numbers.splice(top + grades.filter(([place]) => place > top).length);
    return { score, ranked, size, top, outside, grades, ending, edited, filled, numbers, missed };
  }
  const scoreOf = (problem, side) => resultOf(problem, side)?.score ?? NaN;
  const gap = (problem, a, b) => scoreOf(problem, a) - scoreOf(problem, b) || 0;
  const figure = (score) => (isNaN(score) ? "none" : score.toFixed(3));
  const nameOf = ({ user, id }) => (id === user ? `user ${user}` : `problem ${id} of user ${user}`);
  const quoted = (text) => (/^[\w.:@/-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);
  const command = (name) => element("code", "command", `pytest --recprompt-show=${quoted(name)}`);

  const hasMoved = (a, b) => sides[b]?.accepted && problems.some((problem) => gap(problem, a, b));
  // Its accepted self if that scored otherwise, or else the baseline on its own or the chosen model.
  function referenceOf(a) {
    const { references } = sides[a];
    const baselines = references.filter((b) => !sides[b].accepted);
    if (hasMoved(a, references[0])) return references[0];
    const onModel = baselines.find((b) => sides[b].model === chosen("model"));
    return onModel ?? baselines[0] ?? references[0] ?? sides.findIndex((_, b) => b !== a);
  }
  function firstSide() {
    const onModel = (side) => !chosen("model") || !side.model || side.model === chosen("model");
    const tests = [
      (side, a) => hasMoved(a, side.references[0]),
      (side) => side.references.some((b) => !sides[b].accepted),
      () => true,
    ];
    const found = tests.map((test) => sides.findIndex((side, a) => !side.accepted && onModel(side) && test(side, a)));
    return found.find((a) => a >= 0) ?? 0;
  }

  // 0 for a problem's own id, 1 for its user's, and 2 for either in another letter case.
  function exactness({ id, user }, text) {
    const tests = [id === text, user === text, [id, user].some((name) => name.toLowerCase() === text.toLowerCase()), true];
    return tests.indexOf(true);
  }

  function groups(a, b, find) {
    const [dataset, type, segment] = ["dataset", "type", "segment"].map(chosen);
    const isInside = (problem) =>
      (!dataset || problem.dataset === dataset) && (!type || problem.type === type) && (!segment || problem.segments.includes(segment));
    if (find) {
      const found = problems.filter(({ id, user }) => `${id}\n${user}`.toLowerCase().includes(find.toLowerCase()));
      found.sort((first, second) => exactness(first, find) - exactness(second, find));
      const outside = found.filter((problem) => !isInside(problem));
      return [["Found", found.filter(isInside)], ...(outside.length ? [["Found outside the filters", outside]] : [])];
    }
    const inside = problems.filter(isInside);
    const moved = (sign) =>
      inside
        .map((problem) => [problem, sign * gap(problem, a, b)])
        .filter(([, size]) => size > 0)
        .sort(([problem, size], [other, its]) => its - size || (a in other.turns) - (a in problem.turns))
        .map(([problem]) => problem);
    const others = [
      ["Failures", inside.filter((problem) => resultOf(problem, a)?.ranked === 0)],
      ["With a conversation", inside.filter((problem) => problem.turns[a]?.length)],
    ];
    const compared = b < 0 ? [["All", inside]] : [["Largest losses", moved(-1)], ["Largest wins", moved(1)]];
    return [...compared, ...others.filter(([, found]) => found.length)];
  }

  function drawLink(problem, a, b) {
    const target = { problem: problem.id, in: problem.dataset };
    const scores = (b < 0 ? [a] : [a, b]).map((side) => figure(scoreOf(problem, side)));
    const name = nameOf(problem) + (manyDatasets ? ` (${problem.dataset})` : "");
    const link = Object.assign(element("a", "", name), { href: addressWith({ ...target, at: panel.id, a: sides[a].name, b: sides[b]?.name }), problem });
    onPlainClick(link, () => {
      choose(target, panel);
      goTo(panel);
    });
    return element("li", "", link, " ", element("span", "small", scores.join(" against ")));
  }

  function drawGroup([title, found], a, b) {
    const [list, more] = [element("ul", ""), element("button", "more", "Show more")];
    function extend(by) {
      const added = found.slice(list.children.length, list.children.length + by).map((problem) => drawLink(problem, a, b));
      list.append(...added);
      more.hidden = list.children.length === found.length;
      return added[0]?.firstChild;
    }
    extend(FIRST);
    more.addEventListener("click", () => extend(MORE).focus());
    const count = element("span", "small", ` ${found.length.toLocaleString("en")}`);
    return element("div", "", element("h3", "", title, count), found.length ? list : element("p", "small", "There are none."), more);
  }

  function drawRanking(problem, { ranked, top, grades, edited, numbers }) {
    const gradeAt = new Map(grades.filter(([place]) => place));
    const deep = [...gradeAt.keys()].filter((place) => place > top);
    const items = numbers.map((number, at) => {
      const place = at < top ? at + 1 : deep[at - top];
      const item = Object.assign(element("li", place <= (ranked ?? place) ? "" : "fallback"), { value: place });
      item.append(element("code", "", number ? `#${number}` : "not kept"), " ", (!edited && shared[problem.titles[number]]) || "");
      if (gradeAt.has(place)) {
        const isPlain = grades.every(([, grade]) => grade === 1);
        item.classList.add("relevant");
        item.append(" ", element("span", "badge", isPlain ? "relevant" : `grade ${gradeAt.get(place)}`));
      }
      return item;
    });
    return Object.assign(element("ol", "", ...items), items.length > 12 ? { tabIndex: 0 } : {});
  }

  function notesOn(problem, side, { score, ranked, size, top, outside, grades, ending, edited, filled, missed }) {
    const [[rank]] = grades;
    const unranked = grades.filter(([place]) => !place).length - outside;
    const names = missed.map((number) => `#${number} ${(!edited && shared[problem.titles[number]]) || ""}`.trim());
    return [
      score !== null && `${metric} ${figure(score)}.`,
      rank && `The ${grades.length > 1 ? "first " : ""}relevant item is in place ${rank}.`,
      outside && `Relevant items that ${edited ? "are not in the ranking" : "were not candidates"}: ${outside}.`,
      unranked > 0 && `Relevant candidates that were not ranked, and count as misses: ${names.join(", ") || unranked}.`,
      ranked === 0 && (filled ? "Nothing was ranked, so the fallback filled in the order." : "Nothing was ranked."),
      ranked && ranked < size && (filled ? `It ranked ${ranked}, and the fallback filled in the rest, in italics.` : `It ranked ${ranked} of ${size} candidates.`),
      top && top < (filled ? size : ranked) && `Of ${size} candidates, the top ${top} and the relevant ones are listed.`,
      !top && (filled || ranked !== 0) && (sides[side].accepted ? "These scores were accepted in an older format, which kept no ranking." : "Its ranking is not known."),
      edited && "It ranked another version of this problem, whose titles are not shown.",
      top && !Object.keys(problem.titles).length && "The titles are not in these results: a replay with pytest adds them.",
      ending,
    ].filter(Boolean);
  }

  function drawSide(problem, side) {
    const result = resultOf(problem, side);
    return element(
      "div",
      "side",
      element("h3", "", sides[side].name),
      element("p", "small", result ? notesOn(problem, side, result).join(" ") : "It has no result for this problem."),
      result ? drawRanking(problem, result) : element("div", ""),
    );
  }

  function drawConversation(problem, side) {
    const turns = (problem.turns[side] ?? []).map(([role, text]) => {
      const body = Object.assign(element("pre", "", text), text.length > 300 ? { tabIndex: 0 } : {});
      return element("div", role === "assistant" ? "turn reply" : "turn", element("b", "", role), body);
    });
    if (problem.results[side] && !problem.turns[side] && sides[side].model && !sides[side].accepted) {
      turns.push(element("p", "small", "It is not in this page. To print it: ", command(problem.id)));
    }
    return element("div", "conversation", ...(turns.length ? [element("h3", "", `The conversation of ${sides[side].name}`), ...turns] : []));
  }

  function drawPanel(problem, a, b, missing) {
    const [heading, about, rankings, conversations] = panel.children;
    const compared = problem ? [a, b].filter((side) => side >= 0) : [];
    panel.hidden = !problem && !missing;
    heading.textContent = problem ? nameOf(problem).replace(/^./, (letter) => letter.toUpperCase()) : `${missing} is not in this page`;
    const facts = problem ? [problem.dataset, problem.type, ...problem.segments].filter(Boolean).join(", ") : "";
    const isGraded = compared.some((side) => resultOf(problem, side)?.grades.some(([, grade]) => grade > 1));
    const grades = isGraded ? ". A grade says how relevant an item is, and a higher one counts for more." : "";
    about.replaceChildren(...(problem || !missing ? [facts + grades] : ["To print it: ", command(missing)]));
    rankings.replaceChildren(...compared.map((side) => drawSide(problem, side)));
    conversations.replaceChildren(...compared.map((side) => drawConversation(problem, side)));
    for (const link of all("a", lists)) link.ariaCurrent = link.problem === problem ? "true" : null;
  }

  let [listed, shown, first, missing] = [];
  views.push(() => {
    const named = (key) => sides.findIndex((side) => side.name === chosen(key));
    const a = named("a") < 0 ? firstSide() : named("a");
    const b = named("b") < 0 ? referenceOf(a) : named("b");
    const [typed, id, dataset] = ["find", "problem", "in"].map((key) => state().get(key) ?? "");
    [selectA.selectedIndex, selectB.selectedIndex] = [a, b];
    if (search.value !== typed) search.value = typed;
    // Only what has changed is drawn again, so that the rest keeps its focus and its length.
    const choice = JSON.stringify([a, b, typed, ...["dataset", "type", "segment"].map(chosen)]);
    if (choice !== listed) {
      const find = typed.trim();
      const found = groups(a, b, find);
      lists.replaceChildren(...found.map((group) => drawGroup(group, a, b)));
      // A search opens only a whole id, whatever the filters, and never one that merely contains it.
      const tops = found.map(([, members]) => members[0]).filter(Boolean);
      const exact = (level) => tops.find((problem) => exactness(problem, find) === level);
      first = find ? (exact(0) ?? exact(1) ?? exact(2)) : tops[0];
      missing = tops.length && !leftOut.problems ? "" : find;
    }
    const asked = JSON.stringify([choice, id, dataset]);
    const open = id ? problems.find((problem) => problem.id === id && (!dataset || problem.dataset === dataset)) : first;
    if (asked !== shown) drawPanel(open, a, b, id || missing);
    [listed, shown] = [choice, asked];
  });

  for (const select of [selectA, selectB]) {
    select.append(...sides.map(({ name }) => new Option(name, name)));
    select.parentNode.hidden = sides.length < 2;
  }
  const sizes = new Map();
  for (const name of problems.flatMap((problem) => problem.segments)) sizes.set(name, (sizes.get(name) ?? 0) + 1);
  const largest = [...sizes.keys()].sort((name, other) => sizes.get(other) - sizes.get(name)).slice(0, MOST_SEGMENTS);
  const selectSegment = section.querySelector("[data-key=segment]");
  selectSegment.append(...largest.sort(collator.compare).map((name) => new Option(name, name)));
  selectSegment.parentNode.hidden = !largest.length;
  // Until the reader picks the second cell, it follows the first.
  selectA.addEventListener("change", () => choose({ a: selectA.value }, section));
  selectB.addEventListener("change", () => choose({ b: selectB.value }, section));
  search.addEventListener("input", () =>
    choose({ find: search.value, problem: "", in: "" }, section, { replace: state().has("find") }),
  );

  const lost = ["problems", "conversations"].filter((key) => leftOut[key]);
  const parts = lost.map((key) => `${leftOut[key].toLocaleString("en")} of the ${key}`);
  if (leftOut.shortened) parts.push("the middle of long texts");
  const note = Object.assign(document.getElementById("left-out"), { hidden: !parts.length });
  note.append(
    `To stay small, this page leaves out ${new Intl.ListFormat("en").format(parts)}. `,
    leftOut.problems ? "It keeps the largest changes from the baseline and the accepted scores; the lists and their counts cover only what it holds. " : "",
    "To print any problem: ",
    command("ID"),
  );
}
