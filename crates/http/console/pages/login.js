import { loadAccount } from "../lib/account.js";
import { Problem, Refusal } from "../lib/api.js";
import { forgetLogin, keepPassword, keepToken } from "../lib/credentials.js";
import { h } from "../lib/dom.js";
import { textField } from "../ui/fields.js";
import { form } from "../ui/form.js";
import { button, notice } from "../ui/parts.js";

/**
 * @param {string | undefined} reason Why the last login has ended.
 * @param {() => void} enter
 */
export function loginPage(reason, enter) {
  async function logIn() {
    try {
      await loadAccount();
    } catch (error) {
      forgetLogin();
      if (!(error instanceof Refusal && error.status === 401)) throw error;
      const lacksTag = error.kind === "not_authorised";
      throw new Problem(
        lacksTag ? "This user needs the tag management." : `Login refused: ${error.message}`,
      );
    }
    enter();
  }

  function switchForm() {
    for (const each of [byPassword, byToken]) each.hidden = !each.hidden;
    (byToken.hidden ? byPassword : byToken).querySelector("input")?.focus();
  }

  const byPassword = form({
    fields: {
      user: textField("User", { required: true, autocomplete: "username" }),
      password: textField("Password", { type: "password", autocomplete: "current-password" }),
    },
    verb: "Log in",
    buttons: button("Use a token", switchForm),
    action({ user, password }) {
      keepPassword(user, password);
      return logIn();
    },
  });
  const byToken = form({
    fields: { token: textField("Token", { required: true, hint: "A JSON Web Token" }) },
    verb: "Log in",
    buttons: button("Use a password", switchForm),
    action({ token }) {
      keepToken(token);
      return logIn();
    },
  });
  byToken.hidden = true;

  const brand = h("h1.brand", h("img", { src: "console/logo.svg", alt: "" }), "Warren");
  const hint = h(
    "p.muted",
    "A new broker lets guest in from its own machine, with the password guest.",
  );
  return h(
    "main.login",
    h("div.card", brand, reason && notice("warn", reason), byPassword, byToken),
    hint,
  );
}
