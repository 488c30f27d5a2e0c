// Reads members as the configuration writes them.

/** @type {Record<string, string>} */
const STATUSES = { D: "disabled", S: "stopped", I: "ignoreerrors", H: "standby", N: "draining", R: "spare" };

/** "+H-D" sets standby and clears disabled. @param {string} letters @returns {[string, Value][]} */
function readStatus(letters) {
  let on = true;
  return [...letters.toUpperCase()].flatMap((letter) => {
    if (letter === "+" || letter === "-") on = letter === "+";
    else if (!STATUSES[letter]) throw new Error(`status has no "${letter}". It takes ${Object.keys(STATUSES)}.`);
    return STATUSES[letter] ? [[STATUSES[letter], on]] : [];
  });
}

/** @param {string} word @returns {[string, Value][]} */
function readPair(word) {
  const pair = word.replace(/^(["'])(.*)\1$/, "$2");
  const at = pair.indexOf("=");
  if (at < 1) throw new Error(`"${pair}" is not key=value. Give each member a line of its own.`);
  const [key, value] = [pair.slice(0, at), pair.slice(at + 1)];
  return key.toLowerCase() === "status" ? readStatus(value) : [[key, value]];
}

/**
 * Each line is a URL and key=value words, with or without "BalancerMember" before them and a comment after them.
 * @param {string} text @returns {{line: number, change: Change}[]}
 */
export function readMembers(text) {
  return text.split("\n").flatMap((content, index) => {
    // Quotes only hold a word together here; the API takes them off a URL or a value.
    const all = content.replace(/^\s*BalancerMember\s/i, "").match(/(?:"[^"]*"|'[^']*'|\S)+/g) ?? [];
    const comment = [...all, "#"].findIndex((word) => word.startsWith("#"));
    const [url, ...words] = all.slice(0, comment);
    try {
      const settings = Object.fromEntries(words.flatMap(readPair));
      return url ? [{ line: index + 1, change: { op: "add", url, settings } }] : [];
    } catch (error) {
      throw new Error(`Line ${index + 1}: ${/** @type {Error} */ (error).message}`, { cause: error });
    }
  });
}
