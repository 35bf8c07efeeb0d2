-- Builds what scripts can see, once for each Lua state.
--
-- Lua 5.1 has no read-only tables. So a script only ever holds views: empty tables that read
-- through to the real one and refuse writes. The functions that ignore metatables are guarded.

local api, guards, strings, BEHIND, version, version_number, is_for_functions = ...
local error, getmetatable, loadstring, next, setmetatable, tostring, type, xpcall =
  error, getmetatable, loadstring, next, setmetatable, tostring, type, xpcall
local byte, concat, is_stopped = string.byte, table.concat, guards.is_stopped

local function refuse_write()
  error("Attempt to modify a readonly table", 2)
end

local function refuse_unknown(_, name)
  error("Script attempted to access nonexistent global variable '" .. tostring(name) .. "'", 2)
end

local function view(behind, shown_metatable)
  local metatable = {
    __index = behind, __newindex = refuse_write, __metatable = shown_metatable, [BEHIND] = behind,
  }
  return setmetatable({}, metatable), metatable
end

local nothing, its_metatable = view({})
its_metatable.__metatable = nothing

local function freeze(library)
  for name, value in next, library do
    if type(value) == "table" then library[name] = freeze(value) end
  end
  return (view(library, nothing))
end

local function strict(names)
  return setmetatable(names, { __index = refuse_unknown })
end

local function pick(from, names, into)
  for name in names:gmatch("%S+") do into[name] = from[name] end
  return into
end

local function common_api()
  return {
    log = api.log, LOG_DEBUG = 0, LOG_VERBOSE = 1, LOG_NOTICE = 2, LOG_WARNING = 3,
    REDIS_VERSION = version, REDIS_VERSION_NUM = version_number,
  }
end

local redis = pick(api, "call pcall error_reply status_reply sha1hex setresp set_repl acl_check_cmd", common_api())
redis.REPL_NONE, redis.REPL_AOF, redis.REPL_SLAVE, redis.REPL_REPLICA, redis.REPL_ALL = 0, 1, 2, 2, 3
if not is_for_functions then
  function redis.replicate_commands() return true end
  -- These two act only under a debugger.
  function redis.breakpoint() return false end
  function redis.debug() end
end

local globals = pick(_G, [[_VERSION assert error gcinfo getmetatable ipairs rawequal
  select tonumber tostring type bit cjson cmsgpack struct coroutine math string table]], {})
globals.os = { clock = os.clock }
globals.pcall = guards.pcall
globals.rawset, globals.setmetatable = guards.writing(rawset), guards.writing(setmetatable)
globals.rawget, globals.next = guards.reading(rawget), guards.reading(next)
globals.pairs = guards.iterating(next, globals.next)
globals.unpack = guards.unpacking(unpack)
table.insert = guards.writing(table.insert)
math.random, math.randomseed = guards.random, guards.randomseed
pick(strings, "find match gmatch gsub", string)
string.gfind, string.rep = string.gmatch, guards.repeating(string.rep)
coroutine.create, coroutine.wrap = guards.spawning(coroutine.create), guards.spawning(coroutine.wrap)
globals.collectgarbage = guards.collecting(collectgarbage)

-- Lua runs no hook in a handler of the hook's own error, so nothing could stop that handler.
function globals.xpcall(body, handler)
  return xpcall(body, function(failure)
    if is_stopped() then return failure end
    return handler(failure)
  end)
end

local function load_text(text, name)
  if type(text) == "string" and byte(text) == 27 then
    return nil, "attempt to load a binary chunk"
  end
  return loadstring(text, name)
end
globals.loadstring = load_text

function globals.load(reader, name)
  local pieces = {}
  for piece in reader do
    if piece == "" then break end
    pieces[#pieces + 1] = piece
  end
  return load_text(concat(pieces), name or "=(load)")
end

globals.redis = redis
local environment, switch = view(strict(globals), nothing)
freeze(globals)
globals.server, globals._G = globals.redis, environment
getmetatable("").__metatable = view({ __index = globals.string }, nothing)

-- While a library loads, the environment reads from this table instead.
local loading_api = view(strict(pick(api, "register_function", common_api())), nothing)
local loading = strict({ redis = loading_api, server = loading_api })

return environment, globals, loading, switch
