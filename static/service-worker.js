// Displays push messages and handles clicks on them. It has no fetch handler and no cache.
"use strict";

function showNotification({ title, navigate, actions, ...options }) {
  // With `navigate` set, a browser would open the URL and dispatch no notificationclick event.
  return registration.showNotification(title, {
    ...options,
    actions: actions.map(({ action, title }) => ({ action, title })),
    icon: "/static/icon-192.png",
    data: { url: navigate },
  });
}

async function acknowledgeAlert(url) {
  // The signed URL authorizes the request, so it needs no session.
  const request = { method: "POST", credentials: "omit", body: new URLSearchParams({ acknowledge: "1" }) };
  const response = await fetch(url, request).catch(() => null);
  return response?.ok === true;
}

async function handleNotificationClick({ notification, action }) {
  const { url } = notification.data;
  // If the acknowledgement fails, open the alert's page, which offers it again.
  if (action !== "acknowledge" || !(await acknowledgeAlert(url))) await clients.openWindow(url);
  notification.close();
}

addEventListener("install", () => skipWaiting());
addEventListener("push", (event) => {
  // A browser that supports declarative push displays the message itself, and sets no `data`.
  if (event.data) event.waitUntil(showNotification(event.data.json().notification));
});
addEventListener("notificationclick", (event) => event.waitUntil(handleNotificationClick(event)));
