// Two socket.io servers that share their rooms through an adapter. Arguments: the port, and the adapter's factory.
const assert = require("node:assert/strict");
const { once } = require("node:events");
const http = require("node:http");
const adapters = require("@socket.io/redis-adapter");
const { createClient } = require("redis");
const { Server } = require("socket.io");
const { io: connect } = require("socket.io-client");

// A server, and a browser that has joined a room on it.
async function site(port, factory, room) {
  const publisher = createClient({ socket: { host: "127.0.0.1", port } }).on("error", assert.ifError);
  const subscriber = publisher.duplicate().on("error", assert.ifError);
  await Promise.all([publisher.connect(), subscriber.connect()]);
  const web = http.createServer().listen(0, "127.0.0.1");
  await once(web, "listening");
  const server = new Server(web, { adapter: adapters[factory](publisher, subscriber) });
  server.on("connection", (socket) => socket.join(room));
  const browser = connect(`http://127.0.0.1:${web.address().port}`, { transports: ["websocket"] });
  const heard = [];
  browser.on("news", (item) => heard.push(item));
  await once(browser, "connect");
  // The reply follows those of the adapter's subscriptions.
  await subscriber.ping();
  return { server, browser, heard };
}

async function main(port, factory) {
  const [east, west] = [await site(port, factory, "east"), await site(port, factory, "west")];
  const ended = Promise.all([once(east.browser, "end"), once(west.browser, "end")]);
  // Each room has its own channel, so the order holds only if it holds across channels.
  const items = Array.from({ length: 300 }, (_, index) => index);
  for (const item of items) east.server.to([[], "west", "east"][item % 3]).emit("news", item);
  east.server.emit("news", Buffer.from([0, 13, 10, 255]));
  east.server.emit("end");
  await ended;
  assert.deepEqual(west.heard, [...items.filter((item) => item % 3 !== 2), Buffer.from([0, 13, 10, 255])]);
  assert.deepEqual(east.heard, [...items.filter((item) => item % 3 !== 1), Buffer.from([0, 13, 10, 255])]);

  const sockets = await west.server.fetchSockets();
  assert.deepEqual(sockets.map(({ id }) => id).sort(), [east.browser.id, west.browser.id].sort());
  west.server.on("question", (number, answer) => answer(number * 2));
  assert.deepEqual(await east.server.serverSideEmitWithAck("question", 21), [42]);
  process.stdout.write("done\n", () => process.exit());
}

main(Number(process.argv[2]), process.argv[3]);
