// The reference server on the TypeScript SDK, on a port of loopback that it prints.
import { randomUUID } from "node:crypto";
import http from "node:http";

const packages = `${process.argv[2]}/node_modules/@modelcontextprotocol`;
const { createServer } = await import(`${packages}/server-everything/dist/server/index.js`);
const { StreamableHTTPServerTransport } = await import(
  `${packages}/sdk/dist/esm/server/streamableHttp.js`
);

const sessions = new Map();
const listener = http.createServer(async (request, response) => {
  let transport = sessions.get(request.headers["mcp-session-id"]);
  if (!transport) {
    transport = new StreamableHTTPServerTransport({
      sessionIdGenerator: randomUUID,
      onsessioninitialized: (id) => sessions.set(id, transport),
    });
    await createServer().server.connect(transport);
  }
  await transport.handleRequest(request, response);
});
listener.listen(0, "127.0.0.1", () => console.log(listener.address().port));
