// The login, which lasts as long as the browser's tab.

// Brokers behind one proxy share an origin, and must not be sent each other's passwords.
const KEY = `warren.login ${location.pathname}`;

/** The value of the Authorization header, or "" before a login. */
export const authorization = () => sessionStorage.getItem(KEY) ?? "";

/**
 * @param {string} user
 * @param {string} password
 */
export function keepPassword(user, password) {
  const bytes = new TextEncoder().encode(`${user}:${password}`);
  sessionStorage.setItem(KEY, `Basic ${btoa(String.fromCharCode(...bytes))}`);
}

/** @param {string} token */
export function keepToken(token) {
  // A token is never changed by this, but other text could not go into a header.
  sessionStorage.setItem(KEY, `Bearer ${encodeURI(token.trim())}`);
}

export const forgetLogin = () => sessionStorage.removeItem(KEY);
