// Goes from the login page to the console and back. The address stays as it is meanwhile.

import { loadAccount } from "./lib/account.js";
import { Problem, brokerEvents } from "./lib/api.js";
import { authorization, forgetLogin } from "./lib/credentials.js";
import { loginPage } from "./pages/login.js";
import { shell } from "./shell.js";
import { closeDialogs, toasts } from "./ui/dialog.js";
import { applyTheme } from "./ui/theme.js";

/** @param {string} [reason] */
function showLogin(reason) {
  forgetLogin();
  document.title = "Log in · Warren";
  document.body.replaceChildren(loginPage(reason, showConsole));
  document.querySelector("input")?.focus();
}

function showConsole() {
  const login = new AbortController();
  /** @param {string} [reason] */
  function leave(reason) {
    login.abort();
    closeDialogs();
    showLogin(reason);
  }
  const expire = () => leave("Your login is no longer valid. Log in again to go on.");
  brokerEvents.addEventListener("expired", expire, { signal: login.signal });
  document.body.replaceChildren(shell(login.signal, leave), toasts);
}

applyTheme();
if (authorization()) {
  loadAccount().then(showConsole, (error) => {
    if (!(error instanceof Problem)) throw error;
    showLogin(`Log in again: ${error.message}`);
  });
} else {
  showLogin();
}
