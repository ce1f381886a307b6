// Lays out the data that pdf.py gathers. Sentences belong in the wording package.
#let data = json(bytes(sys.inputs.data))

#let ink = rgb("1c2733")
#let muted = rgb("566371")
#let accent = rgb("14607a")
#let quiet = rgb("a3b1bc")
#let track = rgb("e6ebef")
#let wash = rgb("eef5f8")
#let danger = rgb("a3261b")

#let small(body) = text(8.5pt, fill: muted, body)
#let strongly(body) = text(weight: "semibold", body)

#let identity = {
  if data.demonstration != none {
    block(width: 100%, fill: rgb("ffe9b0"), inset: 5pt, radius: 2pt, below: 8pt,
      align(center, strongly(data.demonstration)))
  }
  block(below: 7pt, text(12pt, strongly(data.name)))
  // A box each, so that right-to-left text cannot reorder its neighbours.
  let detail((label, value)) = box(stack(spacing: 3.5pt, text(7.5pt, fill: muted, label), value))
  par(data.identity.map(detail).join([#h(6mm, weak: true)#sym.zws]))
  block(above: 7pt, line(length: 100%, stroke: 0.8pt + ink))
}

#let section(title, aside: none, body) = block(breakable: false, width: 100%, above: 13pt, {
  block(width: 100%, stroke: (bottom: 0.5pt + quiet), inset: (bottom: 4pt), below: 7pt,
    grid(columns: (auto, 1fr), align: (bottom, bottom + right), heading(level: 2, title), small(aside)))
  body
})

#let bar(share, fill) = box(width: 100%, height: 9pt, fill: track, radius: 1.5pt,
  align(left, box(width: share * 100%, height: 100%, fill: fill, radius: 1.5pt)))

// A point on a line, with (share, label) ticks beneath it.
#let gauge(share, ticks) = block(width: 100%, height: 19pt, inset: (x: 4pt), {
  place(top, dy: 2.5pt, rect(width: 100%, height: 3pt, fill: track, radius: 1.5pt))
  for (at, label) in ticks {
    place(top, dx: at * 100%, line(angle: 90deg, length: 8pt, stroke: 0.6pt + muted))
    place(top, dx: at * 100% - 30pt, dy: 11.5pt, box(width: 60pt, align(center, text(7.5pt, fill: muted, label))))
  }
  place(top, dx: share * 100% - 4pt, circle(radius: 4pt, fill: accent, stroke: 0.8pt + white))
})

#let screener(it) = section(it.heading, {
  // An end loses its label when the threshold's would cover it.
  let ends = (0, 1).map(end => (end, if calc.abs(end - it.threshold) > 0.1 { str(end) }))
  grid(columns: (1fr, 1fr), column-gutter: 10mm, it.detail, gauge(it.score, (..ends, (it.threshold, "threshold"))))
})

#let genes(it) = section(it.heading, aside: it.aside, {
  let has-set = it.bars.any(gene => gene.mark != none)
  grid(
    columns: (20mm, 1fr, 11mm, ..if has-set { (auto,) }), column-gutter: 3mm, row-gutter: 5.5pt,
    align: (horizon, horizon, horizon + right, horizon),
    ..it.bars.map(gene => (
      text(10.5pt, style: if gene.is_gene { "italic" } else { "normal" }, strongly(gene.symbol)),
      bar(gene.value, if gene.mark != none { accent } else { quiet }),
      strongly(gene.number),
      ..if has-set { (text(8.5pt, fill: accent, gene.mark),) },
    )).flatten(),
  )
  block(above: 8pt, small(it.notes.join(" ")))
})

#let mactel-eye(it) = {
  block(below: 6pt, [#strongly(it.name) #h(2mm) #it.meaning])
  if it.grade != none {
    grid(columns: (1fr,) * 7, column-gutter: 1.5pt, ..range(7).map(grade => {
      let (fill, colour) = if grade == it.grade { (accent, white) } else { (track, muted) }
      block(width: 100%, inset: 4pt, radius: 1.5pt, fill: fill, align(center, text(fill: colour, strongly[#grade])))
    }))
    block(above: 8pt, below: 5pt, small(it.severity_label))
    gauge(it.severity / 100, ((0, "0"), (0.5, "50"), (1, "100")))
  }
}

#let mactel(it) = section(it.heading, aside: it.aside,
  grid(columns: (1fr, 1fr), column-gutter: 10mm, ..it.eyes.map(mactel-eye)))

#let thumbnail(it) = stack(spacing: 3.5pt,
  box(width: 100%, height: 27.5mm, fill: black, radius: 1.5pt, clip: true,
    image(bytes(it.jpeg), width: 100%, height: 100%, fit: "contain", alt: it.caption)),
  text(7.5pt, fill: muted, it.caption),
)

#let chart(it) = block(width: 100%, height: 21mm, inset: (left: 16pt, right: 3pt, top: 3pt, bottom: 11pt), {
  let at(point) = (point.x * 100%, (1 - point.y) * 100%)
  let label(body) = text(7.5pt, fill: muted, body)
  if it.band != () {
    let (low, high) = it.band
    place(top, dy: (1 - high) * 100%, rect(width: 100%, height: (high - low) * 100%, fill: track))
  }
  for (y, name) in it.levels {
    place(top, dy: (1 - y) * 100%, line(length: 100%, stroke: 0.3pt + quiet))
    place(top, dx: -17pt, dy: (1 - y) * 100% - 2.5pt, box(width: 12pt, align(right, label(name))))
  }
  for (from, to) in it.points.windows(2) {
    place(top, line(start: at(from), end: at(to), stroke: 1pt + accent))
  }
  for point in it.points {
    let (x, y) = at(point)
    place(top, dx: x - 2.2pt, dy: y - 2.2pt,
      circle(radius: 2.2pt, fill: if point.is_hollow { white } else { accent }, stroke: 0.9pt + accent))
  }
  place(bottom, dy: 10pt, box(width: 100%, label(it.dates.join(h(1fr)))))
})

#let trend-eye(it) = {
  block(below: 4pt, strongly(it.name))
  if it.chart != none {
    chart(it.chart)
    block(above: 6pt, text(9pt, it.changes.join(linebreak())))
  }
  block(above: 6pt, text(7.5pt, fill: muted, it.notes.join(" ")))
}

#let trend(it) = section(it.heading, aside: it.aside,
  grid(columns: (1fr, 1fr), column-gutter: 10mm, ..it.eyes.map(trend-eye)))

#let aids(it) = section(it.heading, grid(
  columns: (..(27.5mm,) * it.overlays.len(), 1fr), column-gutter: 2mm,
  ..it.overlays.map(thumbnail),
  pad(left: if it.overlays != () { 3mm } else { 0mm }, {
    if it.overlays != () { par(small(it.overlay_caption)) }
    if it.cases != () {
      par(small(it.case_caption))
      grid(columns: 2, column-gutter: 4mm, row-gutter: 4.5pt,
        ..it.cases.map(((name, cases)) => (small(name), text(9pt, cases))).flatten())
    }
  }),
))

#set document(title: data.title, author: "Retinode")
#set text(font: ("Source Sans Pro", "Noto Sans CJK JP"), size: 9.5pt, fill: ink, lang: "en")
#set par(leading: 0.55em, spacing: 0.75em)
#set list(marker: text(fill: quiet)[•], spacing: 0.55em)
#show heading.where(level: 1): set text(17pt, weight: "semibold")
#show heading.where(level: 2): set text(11pt, weight: "semibold", fill: accent)

// The top margin is measured, as a long name takes more lines.
#show: body => context {
  set page(
    paper: "a4",
    margin: (x: 17mm, bottom: 15mm, top: 14mm + measure(identity, width: 176mm).height),
    header-ascent: 5mm,
    header: identity,
    footer: context small[#data.notice #h(1fr) Page #counter(page).display("1 of 1", both: true)],
  )
  body
}

#grid(columns: (1fr, auto), column-gutter: 4mm, align: (horizon, horizon + right),
  heading(level: 1, data.heading), small[#strongly(data.status) \ #data.issued])

#for alert in data.alerts {
  block(width: 100%, inset: 8pt, above: 7pt, fill: rgb("fdeeec"), stroke: (left: 3pt + danger),
    text(11pt, fill: danger, strongly(alert)))
}

#block(width: 100%, inset: 10pt, above: 9pt, fill: wash, stroke: (left: 3pt + accent), {
  for sentence in data.results { par(text(13pt, strongly(sentence))) }
  for sentence in data.remarks { par(text(10.5pt, sentence)) }
  block(above: 9pt, small[#strongly(data.notice) \ #data.basis])
})

#if data.screener != none { screener(data.screener) }
#if data.genes != none { genes(data.genes) }
#if data.mactel != none { mactel(data.mactel) }

#section("Limits", text(9pt, list(..data.limits)))

#if data.trend != none { trend(data.trend) }

#if data.scans != () {
  section("Images used", aside: data.scans.join("  ·  "), {
    grid(columns: (1fr,) * 6, column-gutter: 2mm, ..data.thumbnails.map(thumbnail))
    if data.centring != () { block(above: 6pt, small(data.centring.join(" "))) }
  })
}

#if data.aids != none { aids(data.aids) }

// These move to a second page together, so that it never holds a few stray lines.
#let closing(left-out, size) = block(breakable: false, above: 13pt, {
  set text(size)
  if left-out != () {
    section("Left out", grid(columns: (2fr, 3fr), column-gutter: 5mm, row-gutter: 6pt, ..left-out.flatten()))
  }
  section(if data.performance == () { "Software" } else { "Models and measured performance" }, {
    for sentence in data.performance { par(sentence) }
    par(text(7.5pt, fill: muted, data.provenance))
  })
})

// The fullest list of left-out files, in the largest type, that needs no third page.
#block(above: 0pt, below: 0pt, height: 0pt)[#metadata(none) <closing>]
#context {
  let start = locate(<closing>).position()
  let room = page.height - 15mm - 13pt - start.y
  let choices = data.left_out.map(left-out => (9pt, 7pt).map(size => closing(left-out, size))).flatten()
  let fitting = choices.find(choice => start.page == 1 or measure(choice, width: 176mm).height <= room)
  if fitting == none { choices.last() } else { fitting }
}
