// What a reader would find wrong with a page as it is drawn now. Nothing here knows the page's own classes.
(() => {
  const SLACK = 1; // px
  const LEAST_CONTRAST = 4.5;
  const style = (element, pseudo) => getComputedStyle(element, pseudo);
  const isShown = element => element.checkVisibility({ visibilityProperty: true, opacityProperty: true });
  const lineage = element => (element ? [element, ...lineage(element.parentElement)] : []);
  const name = element => [element.localName, ...element.classList].join(".");
  const grown = (box, x, y) => ({ left: box.left - x, right: box.right + x, top: box.top - y, bottom: box.bottom + y });
  const holds = (outer, inner) =>
    Math.max(outer.left - inner.left, inner.right - outer.right, outer.top - inner.top, inner.bottom - outer.bottom) <= SLACK;
  const meet = (a, b) =>
    Math.min(a.right - b.left, b.right - a.left, a.bottom - b.top, b.bottom - a.top) > SLACK;
  const memoized = (compute, known = new Map()) => key => (known.has(key) ? known : known.set(key, compute(key))).get(key);

  // A canvas reads every notation for a colour.
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const rgba = memoized(colour => {
    canvas.clearRect(0, 0, 1, 1);
    canvas.fillStyle = colour === "none" ? "transparent" : colour;
    canvas.fillRect(0, 0, 1, 1);
    return [...canvas.getImageData(0, 0, 1, 1).data].map(channel => channel / 255);
  });
  const over = (below, top, opacity = 1) => below.map((channel, i) => channel + (top[i] - channel) * top[3] * opacity);
  const luminance = colour =>
    colour.reduce((sum, c, i) => sum + [0.2126, 0.7152, 0.0722][i] * (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4), 0);

  function lines(node, start, end) {
    const range = new Range();
    range.setStart(node, start);
    range.setEnd(node, end);
    // A line's box is higher than its letters.
    return [...range.getClientRects()].filter(box => box.width > SLACK).map(box => grown(box, 0, -box.height / 8));
  }

  function survey() {
    const elements = [], texts = [];
    const visit = element => {
      if (style(element).display === "none" || element.localName === "marker") return;
      const shown = isShown(element);
      if (shown) elements.push(element);
      for (const node of element.childNodes) {
        if (node instanceof Element) visit(node);
        else if (shown && node instanceof Text && node.data.trim()) {
          const boxes = lines(node, node.data.search(/\S/), node.data.trimEnd().length);
          texts.push({ node, element, boxes, name: `"${node.data.trim().slice(0, 20)}" in ${name(element)}` });
        }
      }
    };
    visit(document.body);
    const shapes = elements.filter(element => element instanceof SVGGeometryElement).map(element => {
      const stroke = style(element).stroke === "none" ? 0 : parseFloat(style(element).strokeWidth) / 2;
      return { element, boxes: [grown(element.getBoundingClientRect(), stroke, stroke)], name: name(element) };
    });
    return { elements, texts, shapes };
  }

  function layout() {
    const { elements, texts, shapes } = survey(), found = new Set(), root = document.documentElement;
    if (root.scrollWidth > root.clientWidth) found.add("sideways: the page scrolls");

    const isFrame = element => {
      const { overflow, borderLeftWidth, backgroundColor } = style(element);
      return overflow !== "visible" || parseFloat(borderLeftWidth) > 0 || rgba(backgroundColor)[3] > 0;
    };
    const frames = new Map(elements.filter(isFrame).map(element => [element, [...element.getClientRects()]]));
    const framesAround = memoized(element => lineage(element).filter(each => frames.has(each)));
    for (const text of texts) {
      if (text.boxes.some(box => box.left < -SLACK || box.right > root.clientWidth + SLACK)) found.add(`clipped: ${text.name} by the window`);
      for (const frame of framesAround(text.element)) {
        if (!text.boxes.every(box => frames.get(frame).some(outer => holds(outer, box)))) found.add(`clipped: ${text.name} by ${name(frame)}`);
      }
      if (text.boxes.length < 2) continue;
      for (const word of text.node.data.matchAll(/(?<!\S)([\d.]+%|[A-Za-z]{2,11})(?!\S)/g)) {
        const pieces = lines(text.node, word.index, word.index + word[0].length);
        if (pieces.length > 1 && pieces.at(-1).top >= pieces[0].bottom) found.add(`broken: "${word[0]}" of ${text.name}`);
      }
    }

    const mayMeet = (a, b) =>
      (a.node ? a.node === b.node : a.element.contains(b.element)) ||
      (a.element.ownerSVGElement && a.element.ownerSVGElement === b.element.ownerSVGElement && !a.node && (!b.node || isBackdrop(a, b.box))) ||
      (!a.node && !b.node && a.element instanceof SVGGeometryElement && b.element instanceof SVGGeometryElement);
    const framed = [...frames].map(([element, boxes]) => ({ element, boxes, name: name(element) }));
    const drawn = [...texts, ...shapes, ...framed].flatMap(each => each.boxes.map(box => ({ ...each, box })));
    let open = [];
    for (const next of drawn.sort((a, b) => a.box.top - b.box.top)) {
      open = open.filter(each => each.box.bottom > next.box.top);
      for (const each of open) {
        if (meet(each.box, next.box) && !mayMeet(each, next) && !mayMeet(next, each)) found.add(`overlap: ${each.name} and ${next.name}`);
      }
      open.push(next);
    }
    return [...found];
  }

  // A shape that a text is written on, as a number is on its circle.
  const isBackdrop = (shape, box) => ["circle", "rect"].includes(shape.element.localName) && holds(shape.boxes[0], box);

  // WCAG's ratio for every text, those that the style sheet adds too.
  function contrast() {
    const { elements, texts, shapes } = survey(), found = new Set();
    const added = elements.flatMap(element =>
      ["::before", "::after"]
        .filter(pseudo => !["none", '""'].includes(style(element, pseudo).content))
        .map(pseudo => ({ element, pseudo, name: name(element) + pseudo })));
    const opacity = memoized(element => (element ? style(element).opacity * opacity(element.parentElement) : 1));
    const ground = memoized(element =>
      element ? over(ground(element.parentElement), rgba(style(element).backgroundColor), opacity(element)) : [1, 1, 1]);
    for (const text of [...texts, ...added]) {
      const own = style(text.element, text.pseudo);
      let paper = ground(text.element);
      for (const shape of shapes) {
        if (text.boxes?.some(box => isBackdrop(shape, box))) paper = over(paper, rgba(style(shape.element).fill), style(shape.element).fillOpacity);
      }
      const ink = over(paper, rgba(text.element instanceof SVGElement ? own.fill : own.color), opacity(text.element));
      const [dark, light] = [ink, paper].map(luminance).sort((a, b) => a - b);
      const ratio = (light + 0.05) / (dark + 0.05);
      if (ratio < LEAST_CONTRAST) found.add(`faint: ${name(text.element)}${text.pseudo ?? ""} at ${ratio.toFixed(2)}`);
    }
    return [...found];
  }

  return { layout, contrast };
})()
