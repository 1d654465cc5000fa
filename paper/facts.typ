// The only way in which a result enters the text. `nvfp4-rl paper` writes facts.json from results/published.
#let facts = json("/facts.json")

#let fixed(x, decimals) = {
  let (whole, part) = (str(calc.round(x, digits: decimals)) + ".").split(".").slice(0, 2)
  if decimals <= 0 { whole } else { whole + "." + part + "0" * (decimals - part.len()) }
}
#let num(x, digits: 2) = if x == 0 { "0" } else { fixed(x, digits - 1 - calc.floor(calc.log(calc.abs(x)))) }
#let percent(x, digits: 2) = num(100 * x, digits: digits) + "%"
#let mean(values) = values.sum() / values.len()
#let interval(x, digits: 2) = {
  let (centre, low, high) = x.map(each => num(each, digits: digits))
  [#centre~\[#low,~#high\]]
}

// A sentence names the verdict that it was written for, so that new results cannot leave it standing.
#let effect(key, verdict) = {
  let answer = facts.answers.at(key)
  assert(answer.verdict == verdict, message: "claim " + key + " is now " + answer.verdict + "; rewrite this sentence")
  box(answer.effect.replace("-", "−").replace("×", ""))
}
#let bounds(key) = facts.answers.at(key).bounds
// A comparison that no claim declared. `reading` is "lower", "higher" or "unclear": where its interval lies.
#let contrast(experiment, arm, than, metric, reading) = {
  let found = facts.contrasts.at((experiment, arm, than, metric).join(" "))
  assert(found.reading == reading, message: "this contrast is now " + found.reading + "; rewrite this sentence")
  box(found.effect.replace("-", "−"))
}
#let given(condition) = assert(condition, message: "the results no longer bear this sentence out; rewrite it")
#let given-all(verdict, ..keys) = given(keys.pos().all(key => facts.answers.at(key).verdict == verdict))

// A line's stability margin. `reading` is where its interval lies against 1.
#let margins(experiment) = facts.experiments.at(experiment).margins
#let margin(experiment, line, reading) = {
  let found = margins(experiment).at(line)
  given(("lower", "unclear", "higher").at(found.side + 1) == reading)
  box(found.text)
}

#let arm(experiment, name) = facts.experiments.at(experiment).arms.at(name)
#let fallen(..where) = [#arm(..where).collapsed of #arm(..where).seeds]
#let named(items, name, key: "name") = items.find(item => item.at(key) == name)
#let probe(name) = facts.files.at("probes/" + name + ".json")
#let drifted(recipe, model: "granite") = mean(named(probe(model).recipes, recipe).drifted.gap)
#let benchmark(suite, case, figure) = {
  let cases = facts.files.at("bench/" + suite + ".json").comparisons.filter(each => case in each.title)
  cases.map(each => each.targets).flatten().find(target => figure in target.says).value
}
