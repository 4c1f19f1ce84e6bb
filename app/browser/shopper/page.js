// Injected into every document. It finds controls by role, label and wording, in Portuguese and
// English, and presses none: `tab.py` sends real input. Patterns match lower case without accents.
// The file is one function expression, which `tab.py` calls with its options.
({ timeoutMs, hints, extensionRules }) => {
  // A service worker could answer requests from its own cache, and would cost a process.
  if (navigator.serviceWorker) navigator.serviceWorker.register = () => new Promise(() => {});
  if (window !== window.top || window.__lojaviva) return;

  const PRICE = /(r\$|us\$|[$€£])\s?\d|\d\s?(€|brl|reais)/;
  const ADD_TO_CART = /\b(add|adicionar|adicione|colocar|por|incluir|add item) (to|ao|a|na|no|em) (\w+ )?(cart|bag|basket|carrinho|sacola|cesta|cesto)|^(add|adicionar)$/;
  const BUY = /^\W*(comprar|compre|buy|eu quero|quero (comprar|este|esse)|encomendar|pre-?order|purchase)\b/;
  const NOT_BUY = /whats|wish|desejo|favorit|compar[ae]|paypal|buy with|junto|together|como comprar|continu|avise|notify/;
  const BUY_HINT = /add[-_]?to[-_]?(cart|bag)|addtocart|button-cart|bot[a-z]*-comprar|buy-?button|product-buy|btn-comprar/;
  const SOLD_OUT = /sold ?out|out of stock|esgotad|indisponivel|fora de estoque|sem estoque|unavailable|avise-?me|notify me|not enough stock|not in stock|no products matched|nenhum produto atende/;
  const CHOOSE = /^\W*(select|choose|selecion|escolh|please)|^\W*$/;
  const HAS_OPTIONS = /select options|choose options|ver opcoes|escolher opcoes|selecionar opcoes/;
  const CART = /\b(cart|basket|bag|carrinho|sacola|cesta)\b/;
  const VIEW_CART = /\b(view|see|go to|ver|ir para|visualizar|abrir)( \w+){0,2} (cart|basket|bag|carrinho|sacola|cesta)|^shopping cart$/;
  const CART_EMPTY = /(cart|basket|bag) is (currently )?empty|(carrinho|sacola|cesta)( de compras)?( ainda)?( esta)? vazi|no (products|items) in (the|your) (cart|bag)|(nenhum|nao ha|nao existem|sem) (produto|item|iten)s? (no|na|em) (seu |sua )?(carrinho|sacola)/;
  const CHECKOUT = /check ?out|finaliz|fechar (o |a )?(pedido|compra)|concluir (a |o )?(compra|pedido)|(ir|continuar|seguir) para (o |a )?(pagamento|entrega)|iniciar (a )?compra/;
  const NEXT_STEP = /^\W*(continuar|continue|prosseguir|avancar|proximo|next|proceed)\b(?!.*(compr|shop|naveg))/;
  const PAY_ALWAYS = /place (your |my )?order|confirm (order|purchase)|confirmar (o |a )?(pedido|compra|pagamento)|pay now|pagar( agora| com|$)|complete (order|purchase)|(realizar|fazer|enviar) (o )?(pedido|pagamento)/;
  const PAY = /finaliz|concluir|fechar (o )?pedido|comprar|buy now|^pay\b|proceed to pay|submit order/;
  const PAYMENT = /payment|pagamento|gateway/;
  const NO_PAYMENT = /no (available )?payment (methods|options)|(nenhum|nenhuma|nao ha|nao existem?|sem) (metodo|forma|meio|opc)\w* de pagamento/;
  const TERMS = /\b(termos?|terms|condicoes|conditions|aceito|concordo|agree)\b/;
  const MARKETING = /newsletter|marketing|promo|oferta|novidade|receber|receive|subscribe/;
  const GUEST = /\bguest\b|convidado|visitante|sem (me )?(cadastr|login|conta|criar)|without (an )?account/;
  const ADDRESS_NEEDED = /(enter|provide|informe|digite|insira|preencha)\b.{0,25}(address|endereco)|(calculated|calculad[oa]s?|available) (at|during|after|in the next|n[oa]|durante|apos)\b/;
  const AMOUNT = /(r\$|us\$|[$€£]|brl)\s?[\d.,]*[1-9]|[1-9][\d.,]*\s?(€|brl|reais|r\$)|[1-9][\d.]*,\d\d\b/;
  const POSTCODE = /\bcep\b|post ?code|postal|\bzip/;
  const STATE = /\b(state|zone|estado|uf|province)s?\b/;
  const SHIPPING = /shipping|frete|freight|entrega|deliver|envio|quote/;
  const SHIPPING_TOGGLE = /(calcul|simul|estim|consult)\w* (o |a |seu )?(frete|entrega|shipping|delivery)|(change|mudar|alterar|trocar) (o )?(address|endereco|cep)|(add|enter) (an )?address/;
  const SHIPPING_SUBMIT = /calcul|consult|simul|estim|quote|atualizar|update|^ok$|aplicar|check|buscar/;
  const RATE = new RegExp(`${PRICE.source}|\\bgratis\\b|\\bfree\\b|no (fee|charge)|sem custo|gratuit|retira|pick ?up|a combinar`);
  const NO_SHIPPING = /no (shipping|delivery) (options|methods|rates)|(nenhum|nenhuma|nao ha|nao existem?|sem) (opc|metodo|forma)\w* de (entrega|envio|frete)|nao (entregamos|enviamos|fazemos entrega)|(frete|entrega) indisponivel|nao (foi possivel|conseguimos) calcular|(do not|don.t|cannot) (ship|deliver)/;
  const POSTCODE_INVALID = /valid (post ?code|zip|cep)|(cep|post ?code) (nao e |is not )?(in)?valid/;
  const FORM_NEEDED = /(preencha|complete|fill (in|out))\b.{0,50}\b(para|to|antes|before) (\w+ ){0,2}(continu|finaliz|pag|pay|place|liberar|habilitar|enable)/;
  const MINIMUM_ORDER = /^(?!.*(frete|shipping|parcela|cupom|coupon))(?=.*(\d|\b(d[ou][ia]s|tres|quatro|cinco|seis|dez|two|three|four|five|six|ten)\b)).*(minim[oa]|minimum|at least|(pelo|ao) menos)/;
  const LOGIN_REQUIRED = /must be logged in|(log|sign) ?in to (check ?out|continue|buy|see price)|(precisa|deve|necessario) (estar logado|estar conectado|fazer login|entrar)|(faca login|entre|cadastre-se) para (comprar|finalizar|continuar|ver)/;
  const ACCOUNT_HEADING = /\b(sign|log) ?(in|up)\b|create (an |your )?account|regist(er|ration)|\bcadastr|cri(ar|e) (uma |sua )?conta|^entrar\b/;
  const AGE_GATE = /\b(18|21)\b.*(anos|years|older|\+)|(maior|over|mais de).*\b(18|21)\b|maior de idade|legal (drinking )?age|data de nascimento/;
  const AGE_CONFIRM = /^(?!.*\b(nao|not?|menor|menos|under)\b)\W*(sim|yes|tenho|sou maior|i am|i.m|enter|entrar|confirm)/;
  const CLOSE = /^\W*(x|×|✕|✖|close|fechar|dismiss|cancel(ar)?|no,? thanks?|nao,? (obrigad|quero)|agora nao|not now|maybe later|depois|mais tarde|reject|rejeitar|recusar|decline|(apenas|somente|only) (os )?(necess|essen)|continuar (comprando|navegando|no site|sem)|continue (shopping|without))(\b|$)/;
  const ACCEPT = /^\W*(accept|aceit|agree|i (agree|accept|understand)|concord|eu (concordo|aceito)|ok\b|got it|entendi|allow|permitir|ciente|estou ciente|prosseguir$|continuar$|continue$)/;
  const FAILURE = /\b(erro|error|falh\w+|fail\w*|unable|cannot|could not|tente novamente|try again)\b|nao (e|foi) possivel/;
  const CHALLENGE = /captcha|challenge-platform|cf[-_]chl|just a moment|checking your browser|incapsula|sucuri|mod_?security|wordfence|imunify|perimeterx|datadome/i;

  const BUTTONS = "button, a, summary, [role=button], [role=link], [onclick], input[type=submit], input[type=button], input[type=image]";
  const FORM_BUTTONS = "button, [role=button], input[type=submit]";
  const TEXT_FIELDS = "input:is(:not([type]), [type=text], [type=number], [type=file], [type=date], [type=email], [type=tel]), textarea";
  const SITE_CHROME = "header, footer, nav, [role=banner], [role=navigation], [role=contentinfo], #header, #footer";
  const NOTICES = "[role=alert], [class*=error], [class*=erro], [class*=alert], [class*=notice], [class*=warning], [class*=aviso]";

  // Spinners and skeletons would be painted in software, 60 times a second.
  const styleSheet = new CSSStyleSheet();
  styleSheet.replaceSync("*, ::before, ::after { animation-iteration-count: 1 !important; animation-duration: 1ms !important; caret-color: transparent !important }");
  document.adoptedStyleSheets.push(styleSheet);

  // Network activity ------------------------------------------------------------------------------

  const documentId = Math.random();
  const pendingRequests = new Set();
  const failedCartRequests = [], failedScriptUrls = [], blockedPaths = [];
  let requestCount = 0, failedStyleCount = 0, lastActivityAt = performance.now(), leavingAt = -Infinity;

  /** Whether bot protection sent this error. The shop's own code answers with JSON, a code or a word on the session. */
  function isBotBlock(status, getHeader, body) {
    if (getHeader("cf-mitigated") || getHeader("x-amzn-waf-action") || CHALLENGE.test(body)) return true;
    return status === 403 && !/^\s*(-?\d+\s*$|[{[])|nonce|csrf|token|session|sess[aã]o/i.test(body);
  }

  function trackRequest(url) {
    const parsedUrl = URL.parse(String(url), document.baseURI);
    const isCartRequest = /cart|carrinho|sacola|basket|ship|frete|checkout|order|batch|cep/i.test(String(url))
      && parsedUrl?.host === location.host && !/fragment|abandon|track|analytic|beacon|poll/i.test(String(url));
    const request = { isCartRequest, startedAt: performance.now() };
    pendingRequests.add(request);
    requestCount++;
    return (status, getHeader, body = "") => {
      pendingRequests.delete(request);
      lastActivityAt = performance.now();
      if (isCartRequest && (status >= 500 || [401, 403, 404, 405].includes(status))) failedCartRequests.push(String(status));
      if (isChallengeStatus(status) && isBotBlock(status, getHeader, body.slice(0, 20000))) blockedPaths.push(parsedUrl?.pathname ?? "");
    };
  }
  const isChallengeStatus = (status) => [202, 401, 403, 405, 503].includes(status);
  const nativeFetch = window.fetch;
  window.fetch = function (resource) {
    const finishRequest = trackRequest(resource?.url ?? resource);
    const promise = nativeFetch.apply(window, arguments);
    promise.then(async (response) => {
      const body = isChallengeStatus(response.status) ? await response.clone().text() : "";
      finishRequest(response.status, (name) => response.headers.get(name), body);
    }).catch(() => finishRequest(0));
    return promise;
  };
  const { open: nativeOpen, send: nativeSend } = XMLHttpRequest.prototype;
  const urlsByRequest = new WeakMap();
  XMLHttpRequest.prototype.open = function (_method, url) {
    urlsByRequest.set(this, url);
    return nativeOpen.apply(this, arguments);
  };
  XMLHttpRequest.prototype.send = function () {
    const finishRequest = trackRequest(urlsByRequest.get(this));
    this.addEventListener("loadend", () => finishRequest(this.status, (name) => this.getResponseHeader(name),
      typeof this.response === "string" ? this.response : this.response ? "{}" : ""));
    return nativeSend.apply(this, arguments);
  };
  new PerformanceObserver(() => (lastActivityAt = performance.now())).observe({ type: "resource" });
  addEventListener("beforeunload", () => (leavingAt = performance.now()));
  addEventListener("error", ({ target }) => {
    if (target instanceof HTMLScriptElement) failedScriptUrls.push(target.src);
    if (target instanceof HTMLLinkElement && target.rel === "stylesheet" && URL.parse(target.href)?.host === location.host) failedStyleCount++;
  }, true);

  // A theme may navigate from the callback of an analytics event, which the blocked tag would have called.
  const answeredEvents = new WeakSet();
  function answerAnalyticsEvents() {
    for (const entry of Array.isArray(window.dataLayer) ? window.dataLayer : []) {
      const callback = entry?.eventCallback ?? entry?.[2]?.event_callback;
      if (typeof callback !== "function" || answeredEvents.has(entry)) continue;
      answeredEvents.add(entry);
      setTimeout(callback);
      lastActivityAt = performance.now();
    }
  }

  function getActivity() {
    answerAnalyticsEvents();
    const now = performance.now(), requests = [...pendingRequests];
    // Long polling and a hung third-party resource must not stall every wait.
    const isPending = (request) => now - request.startedAt < (request.isCartRequest ? timeoutMs * 0.75 : 8000);
    const timeouts = requests.filter((request) => request.isCartRequest && !isPending(request)).map(() => "timeout");
    return {
      document_id: documentId,
      is_parsed: document.readyState !== "loading",
      is_loaded: document.readyState === "complete" || (document.readyState === "interactive" && now - lastActivityAt > 8000),
      pending_count: requests.filter(isPending).length + (now - leavingAt < 2000),
      request_count: requestCount,
      quiet_ms: now - lastActivityAt,
      failed_cart_requests: [...failedCartRequests, ...timeouts],
      failed_script_urls: failedScriptUrls.slice(-50),
      blocked_paths: blockedPaths.slice(-50),
    };
  }

  // Elements and text -----------------------------------------------------------------------------

  const elements = [];
  const memoTables = [];

  /** Cache by the first argument until the next call from `tab.py`, since the page may change between calls. */
  function memoize(compute) {
    const table = new Map();
    memoTables.push(table);
    return (key) => {
      if (!table.has(key)) table.set(key, compute(key));
      return table.get(key);
    };
  }

  const collapseSpaces = (text) => (text ?? "").replace(/\s+/g, " ").trim();
  const normalizeText = (text) => collapseSpaces(text).normalize("NFD").replace(/[\u0300-\u036f]/g, "").toLowerCase();
  const truncateText = (text, length = 140) => collapseSpaces(text).slice(0, length).toWellFormed();
  const getParent = (element) => element.parentElement ?? element.getRootNode().host;

  function listAncestors(element, maxCount = Infinity) {
    const ancestors = [];
    for (let node = element; node && node !== document.body && ancestors.length < maxCount; node = getParent(node)) ancestors.push(node);
    return ancestors;
  }

  // Closed roots are of no use, and declarative ones have no call to observe, so they are searched for once.
  const shadowRoots = new Set(), nativeAttachShadow = Element.prototype.attachShadow;
  Element.prototype.attachShadow = function () {
    const root = nativeAttachShadow.apply(this, arguments);
    if (root.mode === "open") shadowRoots.add(root);
    return root;
  };
  addEventListener("DOMContentLoaded", () => {
    for (const element of document.querySelectorAll("*")) if (element.shadowRoot) shadowRoots.add(element.shadowRoot);
  });
  const listRoots = memoize((root) => [root, ...[...shadowRoots].filter(({ host }) => host.isConnected
    && (root === document || root === document.body || listAncestors(host).includes(root)))]);

  const selectAll = (selector, root = document) => listRoots(root).flatMap((each) => [...each.querySelectorAll(selector)]);

  function isVisible(element) {
    if (!element.checkVisibility({ visibilityProperty: true })) return false;
    const box = element.getBoundingClientRect();
    return box.width > 2 && box.height > 2 && box.right > 0 && box.left < Math.min(document.documentElement.scrollWidth, 3 * document.documentElement.clientWidth)
      && (box.bottom + scrollY > 0) && (box.left < innerWidth || !findFixedAncestor(element));
  }

  const isOpaque = (element) => isVisible(element) && element.checkVisibility({ opacityProperty: true });
  const findFixedAncestor = (element) => listAncestors(element).findLast((node) => getComputedStyle(node).position === "fixed" || node.matches("dialog, [role=dialog], [aria-modal=true]"));
  // An article's own <header> is content; only the page's is navigation.
  const isSiteChrome = (element) => { const chrome = element.closest(SITE_CHROME); return Boolean(chrome && !chrome.closest("main, article, form, dialog, [role=dialog]")); };
  const matchesHint = (element, selectors) => selectors.some((selector) => element.matches(selector));
  const isDisabled = (element) => element.matches(":disabled, [aria-disabled=true], .disabled");

  const getLabel = memoize((element) => {
    const text = element.matches("input") ? element.value : element.innerText || element.textContent;
    return collapseSpaces(text) || element.getAttribute("aria-label") || element.getAttribute("title")
      || element.getAttribute("data-bs-original-title") || element.querySelector("img[alt]")?.alt || element.alt || "";
  });

  const getWords = memoize((element) => normalizeText(getLabel(element)));
  const getAttributeWords = memoize((element) => normalizeText(
    ["id", "name", "class", "aria-label", "title", "placeholder", "autocomplete", "data-hook", "data-testid", "data-action"]
      .map((name) => element.getAttribute(name) ?? "").join(" ")));
  const getFieldWords = (field) => `${getAttributeWords(field)} ${normalizeText(field.labels?.[0]?.textContent)}`.replace(/[_\-[\]]/g, " ");
  const isInside = (element, pattern, depth) => listAncestors(element, depth).some((node) => pattern.test(getAttributeWords(node)));

  function describeControl(element, label = getLabel(element)) {
    if (!elements.includes(element)) elements.push(element);
    const href = typeof element.href === "string" && /^https?:/.test(element.href) && !element.getAttribute("href").startsWith("#") ? element.href : "";
    return { id: elements.indexOf(element), label: truncateText(label), href: href.length < 2000 ? href : "", visible: isVisible(element), disabled: isDisabled(element) };
  }

  /** Return the candidates with a positive score: visible ones first, then by score. */
  function rankElements(candidates, computeScore) {
    return candidates.map((element) => ({ element, score: computeScore(element) }))
      .filter(({ score }) => score > 0)
      .map(({ element, score }) => ({ element, score: score + 100 * isVisible(element) }))
      .sort((first, second) => second.score - first.score).map(({ element }) => element);
  }

  const describeControls = (list) => list.slice(0, 12).map((element) => describeControl(element));

  /** Return the rendered elements under `root` that have text of their own, each with its words. */
  const listTexts = memoize((root) => {
    const texts = [], skippedParents = new Set();
    for (const each of listRoots(root)) {
      const walker = document.createTreeWalker(each, NodeFilter.SHOW_TEXT);
      while (walker.nextNode()) {
        const node = walker.currentNode, parent = node.parentElement;
        if (!parent || skippedParents.has(parent) || parent.localName === "option" || !parent.checkVisibility() || !node.data.trim()) continue;
        const text = parent.textContent;
        if (text.length < 400) skippedParents.add(parent);
        texts.push([parent, normalizeText(text.length < 400 ? text : node.data)]);
      }
    }
    return texts;
  });

  /** Return the first visible element whose own text matches `pattern`. */
  function findTextElement(pattern, isAccepted = () => true, root = document.body) {
    return root ? listTexts(root).find(([element, words]) => pattern.test(words) && isOpaque(element) && isAccepted(element))?.[0] : undefined;
  }

  const isContent = (element) => !isSiteChrome(element);
  const findText = (pattern, isAccepted = isContent, root = undefined) => truncateText(findTextElement(pattern, isAccepted, root)?.innerText, 250);
  const isErrorNotice = (element) => isContent(element) && isInside(element, /error|erro\b|danger/, 4) && element.closest(NOTICES);
  const listErrorNotices = () => (document.body ? listTexts(document.body) : [])
    .filter(([element, words]) => /\w{3}/.test(words) && isErrorNotice(element) && isOpaque(element)).slice(0, 20).map(([element]) => truncateText(element.innerText, 250));
  const findErrorNotice = (ignoredNotices = []) => listErrorNotices().find((notice) => !ignoredNotices.includes(notice)) ?? "";

  function getElementAt(x, y) {
    let element = document.elementFromPoint(x, y);
    for (let inner; (inner = element?.shadowRoot?.elementFromPoint(x, y)) && inner !== element;) element = inner;
    return element;
  }

  /** Whether a button is too small or too faint to be seen, or its label has its background's colour. */
  function isIllegible(element) {
    const box = element.getBoundingClientRect(), style = getComputedStyle(element);
    if (listAncestors(element).reduce((opacity, node) => opacity * getComputedStyle(node).opacity, 1) < 0.1) return true;
    if (!element.matches("button, a, [role=button]") || element.querySelector("img, svg, i")) return false;
    if (box.width < 8 || box.height < 8) return true;
    const hasIcon = ["::before", "::after"].some((pseudo) => getComputedStyle(element, pseudo).content !== "none");
    const labels = listTexts(element).map(([node]) => getComputedStyle(node));
    return !hasIcon && style.backgroundImage === "none" && labels.length > 0 && labels.every(({ color, backgroundColor }) =>
      /^rgba\(.*, 0\)$/.test(color) || (color === style.backgroundColor && [color, "rgba(0, 0, 0, 0)"].includes(backgroundColor)));
  }

  /** Whether the element is below the first screen of a page that a finger cannot scroll, though a script can. */
  function isScrollLocked(element) {
    const [root, body] = [document.documentElement, document.body].map((node) => getComputedStyle(node).overflowY);
    const isLocked = (overflow, node) => /hidden|clip/.test(overflow) && node.scrollTop > 0;
    return (isLocked(root === "visible" ? body : root, document.scrollingElement) || isLocked(body, document.body))
      && element.getBoundingClientRect().top + scrollY + document.body.scrollTop > innerHeight && !findFixedAncestor(element);
  }

  let coveringElement = null;

  /** Return a point at which a tap reaches the element, or why there is none. */
  function hitTest(id) {
    const element = elements[id];
    if (!element?.isConnected) return { fault: "missing" };
    // A theme may draw its own drop-down list over a native one.
    const isSelect = element.matches("select");
    if (isSelect && element.disabled) return { fault: "disabled" };
    for (const block of ["center", "end", "start"]) {
      element.scrollIntoView({ block, inline: "nearest", behavior: "instant" });
      if (!isOpaque(element) || isIllegible(element)) return isSelect ? {} : { fault: "hidden" };
      for (const box of element.getClientRects()) {
        for (const [dx, dy] of [[0.5, 0.5], [0.2, 0.5], [0.8, 0.5], [0.5, 0.15], [0.5, 0.85]]) {
          const x = box.left + box.width * dx, y = box.top + box.height * dy, top = getElementAt(x, y);
          if (top && (listAncestors(top).includes(element) || top.closest("label")?.control === element || top === element.control
            || (element.href && top.closest("a")?.href === element.href) || (isSelect && findSelectWidget(element)?.contains(top)))) {
            const { offsetLeft, offsetTop } = visualViewport;
            return isScrollLocked(element) ? { fault: "scroll_locked" } : { x: x - offsetLeft, y: y - offsetTop };
          }
        }
      }
    }
    element.scrollIntoView({ block: "center", behavior: "instant" });
    const box = element.getBoundingClientRect();
    coveringElement = getElementAt(box.left + box.width / 2, box.top + box.height / 2);
    // A tap on an element without pointer events reaches an ancestor, unless something else is on top.
    const isInert = getComputedStyle(element).pointerEvents === "none" && (!isDisabled(element) || coveringElement?.contains(element));
    return { fault: isInert ? "disabled" : "covered" };
  }

  const findSelectWidget = (select) => [...select.parentElement?.children ?? []].find((node) =>
    node !== select && node.matches("[class*=select], [class*=dropdown], [class*=chosen], [role=combobox]") && !node.matches("select") && isVisible(node) && getLabel(node));

  /** Scroll by two screens, for content that loads late. It returns true, as more may load at the end. */
  function scrollDown() {
    scrollBy({ top: 2 * innerHeight, behavior: "instant" });
    return true;
  }

  // Overlays --------------------------------------------------------------------------------------

  const dismissalCounts = new WeakMap();

  /** Return the body if the whole page is an age prompt. */
  const findAgePromptPage = memoize(({ body }) => {
    const text = body.innerText.length < 500 ? normalizeText(body.innerText) : "";
    return AGE_GATE.test(text) && !PRICE.test(text) ? body : null;
  });

  function scoreDismissButton(element, isCovering) {
    if (!isOpaque(element) || dismissalCounts.get(element) > 1) return 0;
    const overlay = findFixedAncestor(element) ?? findAgePromptPage(document) ?? (isCovering && (element.closest("[class*=popup], [class*=modal], [id*=popup], [id*=modal]")
      ?? listAncestors(element).find((node) => node.contains(coveringElement) && getComputedStyle(node).position === "absolute")));
    const words = getWords(element), attributes = getAttributeWords(element);
    if (!overlay || words.length > 60 || /remov|delet|exclu/.test(words + attributes)) return 0;
    const overlayText = normalizeText(overlay.innerText);
    if (AGE_GATE.test(overlayText) && AGE_CONFIRM.test(words)) return 6;
    if (!isCovering && !/cookie|privacidade|privacy|newsletter|cupom|desconto|discount|subscribe/.test(overlayText)) return 0;
    if (CLOSE.test(words)) return 5;
    if (words.length < 3 && /close|fechar|dismiss/.test(attributes)) return 4;
    if (ACCEPT.test(words) && !overlay.querySelector("input[type=email]")) return 3;
    const href = describeControl(element).href;
    if (!isCovering || isSiteChrome(element) || (href && stripFragment(href) !== stripFragment(location.href))) return 0;
    const isRefusal = /^\W*(nao|no)\b|\b(menor|under|sair|exit|leave)\b/.test(words);
    if (isRefusal) return AGE_GATE.test(overlayText) ? 0 : 2;
    // Any other button of the overlay that is in the way, unless it could submit a form or buy.
    const isInTheWay = overlay.contains(coveringElement) || overlay.querySelectorAll(BUTTONS).length === 1;
    const canSubmit = overlay.querySelector("input:not([type=checkbox], [type=radio], [type=hidden])") && (words.length > 2 || element.form && element.type === "submit");
    const isShopControl = BUY.test(words) || CART.test(words) || CHECKOUT.test(words) || PAY.test(words) || isPayButton(element) || BUY_HINT.test(attributes);
    return Number(element.matches(BUTTONS) && isInTheWay && !canSubmit && !isShopControl);
  }

  function findDismissButtons(isCovering) {
    const candidates = selectAll(`${BUTTONS}, [class*=close], [id*=close], [class*=fechar], [aria-label]`);
    if (isCovering) candidates.push(...selectAll("span, div, i").filter((element) => !element.children.length && /^([x×✕✖]|fechar|close|(agora )?n[aã]o\b.{0,30}|no,? thanks)$/i.test(element.textContent.trim())));
    return describeControls(rankElements(candidates, (element) => scoreDismissButton(element, isCovering)));
  }

  /** Return a corner of the viewport if a visible backdrop is there: a tap on it may close it. */
  function findBackdropPoints() {
    const point = { x: 4, y: innerHeight - 4 }, element = getElementAt(point.x, point.y);
    const isBackdrop = element && findFixedAncestor(element) && !element.closest(BUTTONS) && element.offsetHeight >= innerHeight * 0.9;
    return isBackdrop ? [point] : [];
  }

  function countDismissal(id) {
    dismissalCounts.set(elements[id], (dismissalCounts.get(elements[id]) ?? 0) + 1);
    return true;
  }

  /** Whether an overlay asks for a date of birth or a postcode, or is a consent frame that we cannot look into. */
  function hasEntryForm() {
    const overlay = coveringElement && findFixedAncestor(coveringElement);
    const frames = overlay ? [overlay, ...selectAll("iframe", overlay)].filter((node) => node.matches("iframe")) : [];
    return Boolean(findTextElement(AGE_GATE, (element) => findFixedAncestor(element)?.querySelector("input, select")))
      || Boolean(overlay && selectAll("input", overlay).some((field) => POSTCODE.test(getFieldWords(field))))
      || frames.some((frame) => /consent|cookie|privac/.test(getAttributeWords(frame) + frame.src));
  }

  function acceptTerms() {
    const boxes = selectAll("input[type=checkbox]:not(:checked, :disabled)").filter((box) => {
      const words = normalizeText(`${getFieldWords(box)} ${box.parentElement.textContent.slice(0, 300)}`);
      return (box.required || TERMS.test(words)) && !MARKETING.test(words) && [box, ...box.labels].some(isVisible)
        && isContent(box) && !isInside(box, /review|comment|newsletter/, 5);
    });
    for (const box of boxes) box.click();
    return boxes.length > 0;
  }

  function hasCaptcha() {
    const widgets = selectAll("iframe[src*=captcha], iframe[src*='challenges.cloudflare'], .g-recaptcha, .h-captcha, .cf-turnstile, #px-captcha");
    const text = normalizeText(document.body?.innerText);
    return text.length < 600 && (widgets.some((widget) => isVisible(widget) && !widget.closest(".grecaptcha-badge"))
      || /(verify|confirm|prove) (that )?you are (a )?human|nao (sou|e) (um )?robo|not a robot|voce e humano/.test(text));
  }

  // Catalog ---------------------------------------------------------------------------------------

  const PRODUCT_URL = /\/(produtos?|products?|product-page|item|p)\/[^/?]+|\/p\/?$|[?&](product_id|product|id_product)=|-p-?\d+/;
  const NOT_PRODUCT_URL = /add[-_]to|adicionar|wish|compar|cart|carrinho|checkout|login|account|conta\b|categor(y|ia)[/=]|[/-]tag\/|\/page\/|\.(jpe?g|png|webp|pdf)$/;
  const stripFragment = (url) => url.split("#")[0];
  const getSiteName = (host) => host.replace(/^(www|loja|shop|store)\./, "");
  const listSiteLinks = () => selectAll("a[href]").filter((link) => /^https?:/.test(link.href)
    && getSiteName(link.hostname) === getSiteName(location.hostname) && stripFragment(link.href) !== stripFragment(location.href));
  const findCard = (link) => listAncestors(link, 5).find((node) => { const text = normalizeText(node.textContent); return text.length < 700 && PRICE.test(text); });

  /** Return product links, those with variations first: they exercise more of the theme. */
  function findProductLinks() {
    const scoresByUrl = new Map();
    const ranked = rankElements(listSiteLinks().slice(0, 1500), (link) => {
      const target = (link.pathname + link.search).toLowerCase(), isProductUrl = PRODUCT_URL.test(target);
      if (target === "/" || link.search.includes("add-to-cart") || (!isProductUrl && NOT_PRODUCT_URL.test(target.replace(/cart[a-z]/g, "")))) return 0;
      if (/\/adicionar|\/add\b/.test(target)) return 0;
      const card = isSiteChrome(link) ? null : findCard(link), cardText = normalizeText(card?.textContent);
      if (!isProductUrl && !(card && (card.querySelector("img") || card.matches("li, article, [class*=prod]")))) return 0;
      if (!scoresByUrl.has(link.href)) scoresByUrl.set(link.href, SOLD_OUT.test(cardText) ? 1 : 2 + 2 * isProductUrl + 2 * Boolean(card) + HAS_OPTIONS.test(cardText));
      return scoresByUrl.get(link.href);
    });
    return describeControls(ranked.filter((link, index) => ranked.findIndex((other) => other.href === link.href) === index));
  }

  function findCatalogLinks() {
    // A likely link in a closed menu outranks any other visible link.
    return describeControls(rankElements(listSiteLinks(), (link) => {
      const target = normalizeText(link.pathname + link.search), words = getWords(link);
      if (/^(loja|shop|store|(todos os |ver |nossos )?produtos|(all )?products|catalogo?|shop (now|all)|comprar|ir para a loja)$/.test(words)) return 1003;
      return /\/(loja|shop|store|produtos|products|catalogo?)\/?$/.test(target) ? 1002
        : /categor|collection|colec|departament/.test(target) ? 1001 : Number(target !== "/" && isContent(link) && !NOT_PRODUCT_URL.test(target));
    }));
  }

  /** Whether any of `urls` may lead to a page. Requesting one costs far less than rendering it. */
  async function hasWorkingUrl(urls) {
    for (const url of urls) {
      const { status } = await nativeFetch(url, { signal: AbortSignal.timeout(timeoutMs / 6) }).catch(() => ({ status: 0 }));
      if (status < 500 && status !== 404) return true;
    }
    return false;
  }

  // Product page ----------------------------------------------------------------------------------

  /** Whether the element belongs to the card of another product. */
  function isInOtherProduct(element) {
    for (const node of listAncestors(element, 7)) {
      if (node.querySelector("h1")) return false;
      if (/\b(related|upsells?|up-sells|cross-sells?|relacionados|recommend\w*|product-thumb|product-card)\b/.test(getAttributeWords(node))) return true;
      const link = node.querySelector("a[href] img")?.closest("a");
      if (link && link.host === location.host && !/\.(jpe?g|png|webp|gif|avif|svg)\b/i.test(link.href)
        && stripFragment(link.href) !== stripFragment(location.href) && PRICE.test(normalizeText(node.textContent))) return true;
    }
    return false;
  }

  const listBuyButtons = memoize(() => {
    return rankElements(selectAll(BUTTONS), (element) => {
      const words = getWords(element), isHinted = BUY_HINT.test(getAttributeWords(element)) || matchesHint(element, hints.buy_buttons);
      const isFormButton = element.type === "submit" && /cart\/add|carrinho|comprar/.test(element.form?.getAttribute("action") ?? "");
      const score = 4 * ADD_TO_CART.test(words) + 2 * BUY.test(words) + 3 * isHinted + isFormButton;
      if (!score || words.length > 70 || NOT_BUY.test(words) || VIEW_CART.test(words) || isSiteChrome(element) || isInOtherProduct(element)) return 0;
      // A link to another page is a banner, an external product or a sticky bar's shortcut.
      if (element.matches("a[href]") && !/^javascript/.test(element.href) && !/cart|carrinho|compra|checkout/.test(element.href) && element.getAttribute("href") !== "#") return 0;
      return element.matches("a") ? score : score + 1;
    });
  });

  /** Return the smallest element that holds the buy button and the product's heading. */
  function getProductScope() {
    const [button] = listBuyButtons();
    return (button && listAncestors(button).find((node) => node.querySelector("h1"))) ?? document.body;
  }

  function getProduct() {
    const scope = getProductScope(), isOwn = (element) => isContent(element) && !isInOtherProduct(element);
    const form = listBuyButtons()[0]?.form;
    const listEmptyFields = (selector) => selectAll(selector, form ?? scope).filter((field) =>
      isVisible(field) && !field.value && !field.closest("[id*=review], [id*=comment]") && !POSTCODE.test(getFieldWords(field)));
    const heading = selectAll("h1", scope).filter(isContent).find(isVisible);
    return {
      title: truncateText(heading?.innerText || document.querySelector("meta[property='og:title']")?.content || document.title),
      url: location.href,
      price: findText(PRICE, (element) => isOwn(element) && !element.closest("del, s") && !element.matches("[class*=ymbol]"), scope),
      sold_out_notice: findText(SOLD_OUT, (element) => isOwn(element) && !element.closest("label, li, [role=radio]") && element.innerText.length < 120, scope),
      // A form that leads to another site's page is that of an affiliate product.
      needs_input: listEmptyFields(`:is(${TEXT_FIELDS})[required], .required :is(textarea, input[type=text][name^=option])`).length > 0
        || (form?.getAttribute("method") === "get" && !form.querySelector("input:not([type=hidden])") && URL.parse(form.getAttribute("action"), location)?.host !== location.host),
      has_empty_field: listEmptyFields(TEXT_FIELDS).some((field) => !/quant|qty|qtd/.test(getFieldWords(field))),
    };
  }

  const OPTION = /variation|variant|variac|swatch|atribut|attribute|option|opcao|opcoes|tamanho|\bsize|\bcor\b|colou?r|sku/;
  const NOT_OPTION = /quant|qty|rating|review|avalia|currency|sort|order|country|parcel|install|ship|frete|gallery/;
  const isAvailable = (element) => !(element.matches("option") ? element.disabled : isDisabled(element)) && !SOLD_OUT.test(`${getWords(element)} ${getAttributeWords(element).replace(/-/g, " ")}`);

  /** Return one list of choices per attribute: select options, radio labels or swatches. */
  function listOptionGroups() {
    const scope = getProductScope(), groups = [];
    const isOwn = (element) => isContent(element) && !NOT_OPTION.test(getAttributeWords(element).replace(/border/g, "")) && !isInOtherProduct(element);
    for (const select of selectAll("select", scope).filter((element) => isOwn(element) && (isVisible(element) || findSelectWidget(element)))) {
      groups.push([...select.options].filter((option) => option.value && !CHOOSE.test(normalizeText(option.text))));
    }
    const radios = Map.groupBy(selectAll("input[type=radio]", scope).filter(isOwn), (radio) => radio.name);
    for (const group of radios.values()) {
      groups.push(group.filter((radio) => !radio.disabled).map((radio) => [...radio.labels, radio].find(isVisible)).filter(Boolean));
    }
    const swatches = selectAll("[role=radio], [data-value], [data-variacao-id], li, button, a:not([href]), a[href^='#'], a[href^=javascript], [class*=swatch], [class*=swatch] > *, [onclick]", scope).filter((element) =>
      element.textContent.trim().length < 30 && isInside(element, OPTION, 3) && isVisible(element) && isOwn(element)
      && (element.matches("[role=radio], [data-value], [onclick]") || getComputedStyle(element).cursor === "pointer" || element.matches("button"))
      && !element.querySelector("input, select, button, a") && !element.closest("label, [class*=quantity], [role=tablist], [class*=select2], [class*=nice-select], [class*=chosen-]")
      && !/clear|limpar|reset|guia|guide|tabela|^[-+−]$/.test(getWords(element)) && !BUY.test(getWords(element)) && !CART.test(getWords(element)) && !BUY_HINT.test(getAttributeWords(element)));
    const isOutermost = (element) => !swatches.some((other) => other !== element && other.contains(element));
    groups.push(...Map.groupBy(swatches.filter(isOutermost), (element) => element.closest("ul, [role=radiogroup]") ?? element.parentElement).values());
    return groups.filter((group) => group.length).slice(0, 5);
  }

  const countOptionChoices = () => listOptionGroups().map((group) => group.filter(isAvailable).length);

  const findOptionSelects = (groupIndex) => describeControls([listOptionGroups()[groupIndex]?.[0].closest("select")].filter(Boolean));

  function setSelectValue(select, value) {
    if (select.value === value) return false;
    select.value = value;
    for (const type of ["input", "change"]) select.dispatchEvent(new Event(type, { bubbles: true }));
    return true;
  }

  /** Set a native select, which has no list to tap. Otherwise return the swatch to press. */
  function chooseOption(groupIndex, choiceIndex) {
    const choices = listOptionGroups()[groupIndex]?.filter(isAvailable) ?? [];
    const choice = choices[choiceIndex % choices.length];
    if (choice?.matches("option")) setSelectValue(choice.closest("select"), choice.value);
    const isSelected = choice?.matches("option, :checked, .selected, .active, [aria-checked=true], [aria-pressed=true]") || choice?.control?.checked;
    return choice && !isSelected ? [describeControl(choice)] : [];
  }

  // Cart ------------------------------------------------------------------------------------------

  function findCartLinks() {
    return describeControls(rankElements(selectAll(BUTTONS), (element) => {
      const words = getWords(element), attributes = getAttributeWords(element).replace(/[-_]/g, " ");
      const target = normalizeText(describeControl(element).href.replace(location.origin, ""));
      if (ADD_TO_CART.test(words) || /\badd\b|adicionar|remov|delet|clear|esvaziar|limpar|close|fechar/.test(`${target} ${words}`) || BUY_HINT.test(getAttributeWords(element))) return 0;
      const isCartUrl = /[/=](cart|carrinho|sacola|basket|bag|cart-page)(\/index|\.\w+)?\/?($|[?&])/.test(target);
      if (VIEW_CART.test(words)) return 6 + isCartUrl + 2 * Boolean(findFixedAncestor(element));
      if (isCartUrl) return 4 + CART.test(words);
      if (words.length >= 50 || !(isSiteChrome(element) || /mini/.test(attributes))) return 0;
      // An icon has no words but a count or an amount. It may link to a checkout that lists the items.
      const iconWords = selectAll("i, svg, img", element).map((icon) => `${getAttributeWords(icon)} ${icon.alt ?? ""}`).join(" ").replace(/[-_]/g, " ");
      const isCartControl = CART.test(words) || CART.test(attributes) || CART.test(iconWords);
      return !isCartControl ? 0 : !target ? 2 : Number(CHECKOUT.test(target) || !/[a-z]{3}/.test(words));
    }));
  }

  /** Return the buttons that may open a menu, those within reach first. */
  const findMenuToggles = () => describeControls(rankElements(selectAll(BUTTONS), (element) => {
    const names = [getWords(element), normalizeText(element.ariaLabel), getAttributeWords(element)];
    const isToggle = names.some((name) => /^(abrir |open )?menu\b|^[☰≡]$|hamburger|(menu|nav\w*)[-_ ]?toggle/.test(name));
    if (!isToggle || !isVisible(element) || describeControl(element).href || !(isSiteChrome(element) || findFixedAncestor(element))) return 0;
    return hitTest(describeControl(element).id).fault ? 1 : 2;
  }));

  function listCheckoutButtons() {
    const ranked = rankElements(selectAll(BUTTONS), (element) => {
      const words = getWords(element);
      if (words.length > 60 || /paypal|google|apple|shop ?pay|whats|express/.test(words) || PAY_ALWAYS.test(words)) return 0;
      const isHinted = matchesHint(element, hints.checkout_buttons) || /checkout[-_]?(button|btn)|(button|btn)[-_]?checkout/.test(getAttributeWords(element)) || (isContent(element) && /\/(checkout|finalizar[\w-]*)\/?$/.test(element.pathname ?? ""));
      return 3 * CHECKOUT.test(words) + 2 * isHinted + (isContent(element) && NEXT_STEP.test(words));
    });
    // A menu's link to the checkout does not make up for a broken button in the cart.
    const own = ranked.filter((element) => isContent(element) || element.closest("[role=dialog], [class*=drawer]"));
    return own.length ? own : ranked.filter(isVisible);
  }

  const isCartPage = () => /cart|carrinho|sacola|basket|\bbag\b|comprar/i.test(location.pathname.replace(/cart[a-z]/gi, "") + location.search.replace(/add-to-cart/g, ""))
    || selectAll("h1, h2").some((heading) => /^(\w+ )?(cart|basket|bag|carrinho|sacola|cesta)( de compras)?\b/.test(getWords(heading)) && isOpaque(heading) && !findFixedAncestor(heading));

  function getCart(title) {
    const titleWords = normalizeText(title).replace(/[^a-z0-9 ]/g, ".").slice(0, 25);
    const [button] = listCheckoutButtons().filter(isOpaque), drawer = button && findFixedAncestor(button);
    const hasTitle = (root, isAccepted) => Boolean(titleWords && findTextElement(new RegExp(titleWords), isAccepted, root));
    const emptyNotice = findText(CART_EMPTY);
    return {
      is_cart_page: isCartPage(),
      has_item: !emptyNotice && (hasTitle(document.body, isContent) || findQuantityFields().length > 0),
      has_drawer_item: Boolean(drawer) && hasTitle(drawer, () => true),
      has_page_link: Boolean(drawer) && selectAll("a", drawer).some((link) => VIEW_CART.test(getWords(link)) && isOpaque(link)),
      empty_notice: emptyNotice,
      minimum_notice: findText(MINIMUM_ORDER, (element) => isContent(element) && element.closest(NOTICES)),
    };
  }

  const findQuantityFields = () => describeControls(selectAll("input").filter((field) => /quant|qty|qtd|updates/.test(getFieldWords(field)) && isVisible(field)));

  // Shipping --------------------------------------------------------------------------------------

  const listPostcodeFields = () => selectAll("input:not([type=hidden], [type=checkbox], [type=radio], [type=submit], [type=button])")
    .filter((field) => POSTCODE.test(getFieldWords(field)) && isVisible(field) && isContent(field) && !field.readOnly && !field.disabled);
  const findShippingToggles = () => describeControls(selectAll(BUTTONS).filter((element) => SHIPPING_TOGGLE.test(getWords(element)) && isVisible(element) && isContent(element)));
  const getShippingScope = () => { const [field] = listPostcodeFields(); return field && listAncestors(field).find((node) => node.matches("form, fieldset") || node.querySelector("button, [type=submit], [type=button]")); };
  const getAddressScope = () => listPostcodeFields()[0]?.form ?? getShippingScope() ?? document.createElement("div");

  /** Return "country", "state" or null. A state's list may be named after its country, and a country's class after the state. */
  function getRegionKind(select) {
    const [name, words] = [normalizeText(select.name).replace(/[_\-[\]]/g, " "), getFieldWords(select)];
    if (STATE.test(name)) return "state";
    return /country|\bpais/.test(name || words) ? "country" : STATE.test(words) || /region/.test(name || words) ? "state" : null;
  }

  /** Set the country or the state next to the postcode field, and return whether it changed. */
  function chooseRegion(kind, names) {
    const select = selectAll("select", getAddressScope()).find((element) => getRegionKind(element) === kind);
    const expected = names.map(normalizeText);
    const option = [...select?.options ?? []].find(({ text, value }) => expected.includes(normalizeText(text)) || expected.includes(normalizeText(value)));
    return Boolean(option) && setSelectValue(select, option.value);
  }

  const findCityFields = () => describeControls(selectAll("input", getAddressScope()).filter((field) => /\b(city|cidade)\b/.test(getFieldWords(field)) && isVisible(field) && !field.value && !field.readOnly));

  function findQuoteButtons() {
    const [field] = listPostcodeFields();
    return describeControls(selectAll(BUTTONS, getShippingScope() ?? document.createElement("div")).filter((element) =>
      SHIPPING_SUBMIT.test(getWords(element)) && !CHECKOUT.test(getWords(element)) && isVisible(element) && field.compareDocumentPosition(element) & Node.DOCUMENT_POSITION_FOLLOWING));
  }

  function getQuote() {
    const isRate = (element) => isContent(element) && (isInside(element, SHIPPING, 6) || /^(frete|shipping|entrega|delivery)\b/.test(getWords(element.closest("tr, li") ?? element))) && !/acima de|a partir de|faltam|orders over|away from/.test(getWords(element));
    const rate = findTextElement(RATE, isRate) ?? selectAll("select").filter((select) => SHIPPING.test(getFieldWords(select)) && !getRegionKind(select) && isVisible(select))
      .flatMap((select) => [...select.options]).find((option) => RATE.test(normalizeText(option.text)));
    return { rate: truncateText(rate?.matches("option") ? rate.text : (rate?.closest("label, li, tr") ?? rate)?.innerText), rejection: findText(NO_SHIPPING) || findText(POSTCODE_INVALID, isErrorNotice) };
  }

  // Checkout --------------------------------------------------------------------------------------

  const listContactInputs = () => selectAll("input:not([type=hidden], [type=checkbox], [type=radio], [type=submit], [type=search])").filter((field) =>
    (field.type === "email" || /e ?mail|name\b|nome|phone|telefone|celular|cpf|address|endereco/.test(getFieldWords(field)))
    && isContent(field) && !isInside(field, /newsletter|subscribe|search|coupon|cupom|comment|review/, 4));
  const listIdentityFields = () => listContactInputs().filter(isVisible);

  /** Whether a customer can type who she is. Address fields may be read-only, since a postcode fills them. */
  function hasUsableContactFields() {
    const isEditable = (field) => !field.matches(":disabled") && !field.readOnly && field.maxLength !== 0;
    const fields = listIdentityFields(), emailFields = listContactInputs().filter((field) => field.type === "email" || /e ?mail/.test(field.name));
    return fields.some(isEditable) && (!emailFields.length || emailFields.some((field) => isOpaque(field) && isEditable(field)))
      && !fields.some((field) => !isEditable(field) && !field.value && /first ?name|last ?name|\bnome\b|cpf/.test(getFieldWords(field)))
      && !hasEmptyStateList();
  }

  /** Whether a required list of states has nothing to choose, though no country is left to choose first. */
  function hasEmptyStateList() {
    const { country = [], state = [] } = Object.groupBy(selectAll("select:enabled").filter(isVisible), getRegionKind);
    return country.every((select) => select.value) && state.some((select) => select.required && ![...select.options].some((option) => option.value));
  }

  const hasNextStep = () => selectAll(FORM_BUTTONS).some((element) => NEXT_STEP.test(getWords(element)) && isVisible(element) && isContent(element));

  /** Whether a customer who has filled in the form has a button to press, with any label. */
  function hasSubmitButton() {
    const field = listIdentityFields().at(-1);
    return !field || hasNextStep() || listPayButtons().some(isVisible) || selectAll(`${FORM_BUTTONS}, input[type=button], input[type=image], a[class*=btn], a[class*=button]`)
      .some((button) => field.compareDocumentPosition(button) & Node.DOCUMENT_POSITION_FOLLOWING && isVisible(button) && isContent(button)
        && (!button.form || button.form === field.form) && !button.closest("label") && /\w{3}/.test(getWords(button)));
  }

  /** Return the guest option of a login-or-guest page, or its button, unless that path needs typing too. */
  function listGuestControls() {
    if (listPaymentLabels().length || listIdentityFields().length >= 3) return [];
    const isGuest = (element) => GUEST.test(getWords(element)) && getWords(element).length < 80 && isVisible(element) && isContent(element);
    const option = selectAll("label").find((label) => label.control?.type === "radio" && isGuest(label));
    if (option && !option.control.checked) return [option];
    const scope = option && listAncestors(option).find((node) => node.querySelector(BUTTONS));
    const buttons = scope ? selectAll(BUTTONS, scope).filter((element) => NEXT_STEP.test(getWords(element)) && isVisible(element)) : selectAll(BUTTONS).filter(isGuest);
    const needsTyping = (button) => !describeControl(button).href && selectAll(TEXT_FIELDS, scope ?? button.form ?? button).some(isVisible);
    return buttons.filter((button) => !needsTyping(button));
  }

  const listPaymentLabels = memoize(() => {
    const options = selectAll("input[type=radio], [role=radio], [role=tab]").filter((option) =>
      isInside(option, PAYMENT, 4) && !/token|installment|parcel|billing|address|shipping/.test(option.name ?? "") && !option.disabled);
    return options.map((option) => option.labels?.[0] ?? (option.matches("input") ? option.parentElement : option)).filter(isVisible);
  });

  const isPayButton = (element) => { const words = getWords(element); return PAY_ALWAYS.test(words) || /place[-_]?order/.test(getAttributeWords(element)) || matchesHint(element, hints.pay_buttons); };
  function listPayButtons() {
    const buttons = selectAll(FORM_BUTTONS).filter((element) =>
      !isSiteChrome(element) && !element.matches("[role=radio], [role=tab]") && !element.closest("noscript"));
    const ranked = rankElements(buttons, (element) => 2 * isPayButton(element) + PAY.test(getWords(element)));
    return ranked.length ? ranked : rankElements(buttons, (element) => Number(isOrderFormButton(element)));
  }

  const isOrderFormButton = (element) => element.type === "submit" && Boolean(element.form) && !/cupom|coupon|appl|aplicar|atualizar|update|login|entrar|calcul/.test(getWords(element))
    && !NEXT_STEP.test(getWords(element)) && listPaymentLabels().some((label) => element.form.contains(label));

  function getCheckout() {
    const fields = listIdentityFields(), labels = listPaymentLabels();
    const isCheckoutUrl = /checkout|finaliz|pagamento|pedido|seguro|identific/i.test(location.href) && !/[/=]cart\b|carrinho/.test(location.href);
    const hasPassword = selectAll("input[type=password]").some((field) => isVisible(field) && isContent(field));
    const hasGuestOption = Boolean(findTextElement(GUEST, isContent));
    // A registration form has as many fields as a checkout.
    const isAccountPage = !labels.length && selectAll("h1").some((heading) => ACCOUNT_HEADING.test(getWords(heading)) && isVisible(heading));
    const needsLogin = (hasPassword && (fields.length < 3 || isAccountPage) && !hasGuestOption) || (!fields.length && Boolean(findText(LOGIN_REQUIRED)));
    // A cart may have a contact form of its own, beside a button that leads onward.
    const isCart = fields.length > 0 && !isCheckoutUrl && isCartPage()
      && listCheckoutButtons().some((button) => CHECKOUT.test(getWords(button)) && !fields.some((field) => button.form?.contains(field)));
    const hasGuestPath = (hasPassword || isCheckoutUrl) && listGuestControls().length > 0;
    return {
      is_open: !needsLogin && !hasGuestPath && (labels.length > 0 || (!isCart && fields.length >= (isCheckoutUrl ? 1 : 3))),
      needs_login: needsLogin && !hasGuestPath,
      has_guest_path: hasGuestPath,
      needs_address: Boolean(findTextElement(ADDRESS_NEEDED, (element) => isContent(element) && (isInside(element, SHIPPING, 6) || SHIPPING.test(getWords(element))))),
      first_field: fields.length ? describeControl(fields[0], "") : null,
      payment_options: labels.slice(0, 12).map((label) => describeControl(label, getLabel(label).split("\n")[0])),
      payment_rejection: findText(NO_PAYMENT),
      has_next_step: hasNextStep(),
    };
  }

  /** The last guard before every tap. In Portuguese, one label can open a checkout or submit it. */
  function isPayButtonAt(x, y) {
    const button = getElementAt(x + visualViewport.offsetLeft, y + visualViewport.offsetTop)?.closest(BUTTONS);
    return Boolean(button) && (isPayButton(button) || isOrderFormButton(button) || (PAY.test(getWords(button))
      && (listPaymentLabels().length > 0 || (listIdentityFields().length >= 3 && !describeControl(button).href))));
  }

  const hasMarkup = memoize((pattern) => new RegExp(pattern).test(document.documentElement.outerHTML));
  const findExtensionRule = () => extensionRules.find((rule) => hasMarkup(rule.platform_pattern));
  const hasExtensionMarkup = (rule = findExtensionRule()) => Boolean(rule) && hasMarkup(rule.extension_pattern);
  const listScriptPaths = () => [...document.scripts].map(({ src }) => URL.parse(src)).filter((url) => url?.host === location.host).map((url) => url.pathname);

  /** Whether the page lacks the platform's own checkout form, but has a script or a field of its own. A broken one has neither. */
  function isCheckoutReplaced(cartScriptPaths) {
    const rule = findExtensionRule();
    return Boolean(rule) && !document.querySelector(rule.stock_checkout_selector) && (listScriptPaths().some((path) => !cartScriptPaths.includes(path))
      || [...listContactInputs(), ...selectAll("input[type=password]").filter(isContent)].some(isVisible));
  }

  async function canHaveExtensionScript(rule) {
    const url = new URL(rule.script_path, document.querySelector("base[href$='/']")?.href ?? location.origin);
    const { status } = await nativeFetch(url, { redirect: "manual", signal: AbortSignal.timeout(timeoutMs / 4) }).catch(() => ({ status: 0 }));
    return status !== 404;
  }

  /** Some checkout extensions insert an order when they open, and so does WooCommerce's block checkout before 10.8. */
  async function canCheckoutCreateDraft() {
    const rule = findExtensionRule();
    if (rule) return hasExtensionMarkup(rule) || canHaveExtensionScript(rule);
    if (!document.querySelector("[src*='/plugins/woocommerce/'], [href*='/plugins/woocommerce/'], body[class*=woocommerce], meta[content^=WooCommerce]")) return false;
    const source = document.querySelector("meta[name=generator][content^=WooCommerce]")?.content
      ?? document.querySelector("script[src*='/woocommerce/assets/js/frontend/woocommerce']")?.src.split("ver=")[1] ?? "";
    const [, major, minor] = source.match(/(\d+)\.(\d+)/) ?? [];
    if (major > 10 || (major == 10 && minor >= 8)) return false;
    // Without the session cookie the cart is empty, so reading the pages creates nothing.
    const apiUrl = document.querySelector("link[rel='https://api.w.org/']")?.href ?? `${location.origin}/wp-json/`;
    const countPages = async (text) => (await (await nativeFetch(`${apiUrl}wp/v2/pages${apiUrl.includes("?") ? "&" : "?"}_fields=id&search=${text}`, { credentials: "omit", signal: AbortSignal.timeout(15000) })).json()).length;
    try {
      return !(await countPages("wp:woocommerce/checkout") === 0 && await countPages("woocommerce_checkout") > 0);
    } catch {
      return true;
    }
  }

  // Features --------------------------------------------------------------------------------------

  function isStyled() {
    const { fontFamily, marginLeft } = getComputedStyle(document.body);
    const linkCount = selectAll("link[rel=stylesheet]").filter((link) => URL.parse(link.href)?.host === location.host).length;
    if (/^"?Times New Roman"?$/.test(fontFamily) && (failedStyleCount > 0 || marginLeft === "8px")) return false;
    return failedStyleCount < 2 || failedStyleCount < linkCount * 0.6;
  }

  const hasInvalidAmount = (root) => Boolean(findTextElement(/\b(nan|undefined|null|infinity)\b/, (element) => {
    const text = collapseSpaces(element.textContent);
    return isContent(element) && !isInOtherProduct(element)
      && (/[$€£]\s?(NaN|undefined|null|Infinity)/.test(text) || (/^(NaN|undefined|null|Infinity)\W*\d*$/.test(text) && isInside(element, /price|preco|total|amount/, 3)));
  }, root));

  /** Whether a row named as a total has an amount above zero. A cart may show only a subtotal. */
  function hasTotal(step) {
    const label = step === "cart" ? /total|a pagar|valor|(payment|amount) due/ : /(?<!sub-? ?)total|a pagar|(payment|amount) due|valor (final|d[oa] (pedido|compra))/;
    const findRow = (element) => listAncestors(element, 4).find((node) => node.innerText?.length < 200 && /\d/.test(node.innerText));
    const isTotalRow = (element) => { const row = findRow(element); return row && !element.closest("thead") && AMOUNT.test(normalizeText(row.innerText)); };
    return Boolean(findTextElement(label, (element) => isContent(element) && isTotalRow(element))
      ?? findTextElement(AMOUNT, (element) => isContent(element) && isInside(element, /(order|grand|cart)[-_]?total\b|totals-footer/, 5)));
  }

  const featureTests = {
    styles: isStyled,
    price: () => !hasInvalidAmount(getProductScope()) && Boolean(findTextElement(AMOUNT, (element) => isContent(element) && !isInOtherProduct(element))),
    total: (step) => !hasInvalidAmount(document.body) && hasTotal(step),
    contact_fields: hasUsableContactFields,
    submit_button: hasSubmitButton,
    payment_section: () => Boolean(findTextElement(/payment (method|option)|(forma|metodo|meio|opc\w+)s? de pagamento|^(payment|pagamento)$/, isContent)),
    pay_button: () => listPayButtons().some(isOpaque),
    uncovered_pay_button: () => listPayButtons().slice(0, 1).some((button) => hitTest(describeControl(button).id).fault !== "covered"),
  };

  const functions = {
    hasWorkingUrl, scrollDown, acceptTerms, findOptionSelects,
    hasFeature: (name, step) => featureTests[name](step),
    findGuestControls: () => describeControls(listGuestControls()),
    // A shop may also use an error's style for an announcement. Payment and shipping have their own steps.
    findFailureNotice: () => {
      const element = findTextElement(FAILURE, (node) => isErrorNotice(node) && !isInside(node, PAYMENT, 6) && !isInside(node, SHIPPING, 6));
      return truncateText(element?.closest(NOTICES).innerText, 250);
    },
    isFormInputNeeded: () => Boolean(findText(FORM_NEEDED)),
    isMinimumNotice: (text) => MINIMUM_ORDER.test(normalizeText(text)),
    getActivity, hitTest, findDismissButtons, findBackdropPoints, countDismissal, hasEntryForm, hasCaptcha, findErrorNotice, listErrorNotices,
    findProductLinks, findCatalogLinks, getProduct, countOptionChoices, chooseOption,
    findCartLinks, getCart, findQuantityFields, findShippingToggles, chooseRegion, findCityFields,
    findQuoteButtons, getQuote, getCheckout, isPayButtonAt, canCheckoutCreateDraft, hasExtensionMarkup, listScriptPaths, isCheckoutReplaced, findMenuToggles,
    scrollToTop: () => { scrollTo({ top: 0, behavior: "instant" }); return true; },
    findBuyButtons: () => describeControls(listBuyButtons()),
    findCheckoutButtons: () => describeControls(listCheckoutButtons()),
    findPostcodeFields: () => describeControls(listPostcodeFields()),
    findPayButtons: () => describeControls(listPayButtons()),
    isProductPage: (title, url) => (location.href === url || listBuyButtons().some(isVisible)) && getProduct().title === title,
    // A tap can miss the field, or leave the caret in the previous one, where `selectAll` would act.
    selectFieldText: (id) => { elements[id]?.focus({ preventScroll: true }); elements[id]?.select(); return true; },
    hasFieldText: (id, text) => (elements[id]?.value ?? text).replace(/\W/g, "") === text.replace(/\W/g, ""),
    isLoginRequired: () => Boolean(findText(LOGIN_REQUIRED)),
    isSoldOutNotice: (text) => SOLD_OUT.test(normalizeText(text)),
    isBlank: () => !findTextElement(/\w/) && !selectAll("img, svg, canvas, iframe").some(isOpaque),
  };
  function callFunction(name, args) {
    try {
      return functions[name](...args);
    } finally {
      for (const table of memoTables) table.clear();
    }
  }
  Object.defineProperty(window, "__lojaviva", { value: callFunction });
}
