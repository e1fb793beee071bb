// Gives Azurite's in-memory database a hash index of rows by their two keys.
//
// Without it, each read or write of one row scans the row's whole partition, and a test of a few
// thousand runs takes minutes. Azurite's handling of requests and transactions is unchanged.
const { realpathSync } = require("node:fs");
const { createRequire } = require("node:module");

const Loki = createRequire(realpathSync(process.argv[1]))("lokijs");

const keyOf = (row) => JSON.stringify([row.PartitionKey, row.RowKey]);
const indexes = new WeakMap();

function indexOf(table) {
  if (!indexes.has(table)) {
    const index = new Map(table.data.map((row) => [keyOf(row), row]));
    table.on(["insert", "update"], (row) => index.set(keyOf(row), row));
    table.on("delete", (row) => index.delete(keyOf(row)));
    // Nothing else reads the sorted indexes, and each write would shift them.
    table.binaryIndices = {};
    indexes.set(table, index);
  }
  return indexes.get(table);
}

const { findOne } = Loki.Collection.prototype;
Loki.Collection.prototype.findOne = function (query) {
  return "RowKey" in query ? (indexOf(this).get(keyOf(query)) ?? null) : findOne.call(this, query);
};
