// Subscribes this browser to Web Push, and submits the subscription in #push-form.
"use strict";

const pushForm = document.getElementById("push-form");

function showPushStates(...states) {
  for (const element of pushForm.querySelectorAll("[data-push-state]")) {
    element.hidden = !states.includes(element.dataset.pushState);
  }
}

function getDeviceName() {
  const findName = (patterns) => Object.keys(patterns).find((name) => patterns[name].test(navigator.userAgent));
  const system = findName({ Android: /Android/, iPhone: /iPhone/, iPad: /iPad/, Windows: /Windows/, Mac: /Macintosh/, Linux: /Linux/ });
  const browser = findName({ Edge: /Edg/, Samsung: /SamsungBrowser/, Firefox: /Firefox/, Chrome: /Chrome/, Safari: /Safari/ });
  return [system, browser].filter(Boolean).join(" · ");
}

function getInitialState() {
  if (!isSecureContext) return "insecure";
  if ("PushManager" in window && "serviceWorker" in navigator) return "ready";
  // Only iOS and iPadOS define `standalone`, and they expose push only to a Home Screen app.
  return navigator.standalone === false ? "install" : "unsupported";
}

async function createSubscription() {
  await navigator.serviceWorker.register(pushForm.dataset.workerUrl);
  const { pushManager } = await navigator.serviceWorker.ready;
  const options = { userVisibleOnly: true, applicationServerKey: pushForm.dataset.publicKey };
  const renewSubscription = async () => {
    await (await pushManager.getSubscription())?.unsubscribe();
    return pushManager.subscribe(options);
  };
  // A browser may keep returning a subscription that its push service has expired.
  if ("renew" in pushForm.dataset) return renewSubscription();
  return pushManager.subscribe(options).catch((error) => {
    if (error.name !== "InvalidStateError") throw error;
    return renewSubscription(); // the existing subscription is bound to another key
  });
}

async function subscribeDevice({ currentTarget: button }) {
  button.disabled = true;
  try {
    // Safari prompts only if this is the first asynchronous call of the click handler.
    if ((await Notification.requestPermission()) !== "granted") return showPushStates("ready", "denied");
    const subscription = await createSubscription();
    pushForm.elements.address.value = JSON.stringify({ ...subscription.toJSON(), device: getDeviceName() });
    pushForm.requestSubmit();
  } catch {
    showPushStates("ready", "failed");
  } finally {
    button.disabled = false;
  }
}

showPushStates(getInitialState());
document.getElementById("push-subscribe").addEventListener("click", subscribeDevice);
