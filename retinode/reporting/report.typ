// Lays out the data that pdf.py gathers. Sentences belong in wording.py.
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
  for sentence in data.not_assessed { par(text(10.5pt, sentence)) }
  block(above: 9pt, small[#strongly(data.notice) \ #data.route])
})

#if data.screener != none { screener(data.screener) }
#if data.genes != none { genes(data.genes) }
#if data.mactel != none { mactel(data.mactel) }

#section("Limits", text(9pt, list(..data.limits)))

#if data.scans != () {
  section("Images used", aside: data.scans.join("  ·  "),
    grid(columns: (1fr,) * 6, column-gutter: 2mm, ..data.thumbnails.map(thumbnail)))
}

// These move to a second page together, so that it never holds a few stray lines.
#block(breakable: false, above: 13pt, {
  set text(9pt)
  if data.left_out != () {
    section("Left out", grid(columns: (2fr, 3fr), column-gutter: 5mm, row-gutter: 6pt, ..data.left_out.flatten()))
  }
  section(if data.performance == () { "Software" } else { "Models and measured performance" }, {
    for sentence in data.performance { par(sentence) }
    par(text(7.5pt, fill: muted, data.provenance))
  })
})
