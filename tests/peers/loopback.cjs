// Preloaded into Node peers, some of which would listen on every interface.
const { Server } = require("node:net");
const listen = Server.prototype.listen;

Server.prototype.listen = function (first, ...rest) {
  const port = typeof first === "object" ? first.port : first;
  if (!/^\d+$/.test(String(port))) return listen.call(this, first, ...rest);
  const callbacks = rest.filter((argument) => typeof argument === "function");
  return listen.call(this, Number(port), "127.0.0.1", ...callbacks);
};

// Naming a host makes `listen` look it up first, and some callers read the port at once.
const dns = require("node:dns");
const lookup = dns.lookup;
dns.lookup = function (host, options, callback) {
  if (host !== "127.0.0.1" || !callback) return lookup.apply(this, arguments);
  if (options.all) callback(null, [{ address: host, family: 4 }]);
  else callback(null, host, 4);
};
