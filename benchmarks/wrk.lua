-- One of wrk's threads, for wrk.py. It sends the requests of a file in turn until the time is up,
-- waits for their answers, and then prints a line.
local ffi = require("ffi")
ffi.cdef("typedef struct { long s, ns; } moment; int clock_gettime(int, moment *);")
local WALL, THREAD_CPU, moment = 1, 3, ffi.new("moment")

local function clock(which)
  ffi.C.clock_gettime(which, moment)
  return tonumber(moment.s) + tonumber(moment.ns) / 1e9
end

local function say(format, ...)
  io.write(string.format(format, ...) .. "\n")
  io.flush()
end

local threads = 0
function setup(thread)
  thread:set("number", threads)
  threads = threads + 1
end

local requests, at, step, seconds, clients, counter, start = {}
local answered, refused, work, finished, busy = 0, 0, 0, 0, 0

function init(args)
  local file = assert(io.open(args[1], "rb"))
  for length in file:lines() do
    requests[#requests + 1] = file:read(tonumber(length))
  end
  seconds, clients, counter = tonumber(args[2]), tonumber(args[3]), args[5]
  at, step = number, tonumber(args[4]) -- The threads take the requests by turns.
  start = clock(WALL)
end

function request()
  local spent = clock(WALL) - start
  if spent < seconds or answered == 0 then
    at = at + step
    return requests[(at - step) % #requests + 1]
  end
  finished, busy = finished + 1, busy + spent
  if finished == clients then
    say("thread %d %d %d %f %f %f", answered, refused, work, busy / clients, spent, clock(THREAD_CPU))
  end
  return "" -- This client sends no more.
end

function response(status, _, body)
  local count = not counter or body:match('"' .. counter .. '":%s*%[?(%d+)')
  if status >= 200 and status < 300 and count then
    work = work + (tonumber(count) or 1)
  else
    if refused == 0 then say("refusal %d %s", status, (body:sub(1, 300):gsub("%c", " "))) end
    refused = refused + 1
  end
  answered = answered + 1
end

function done(summary, latency)
  local errors = summary.errors
  say("total %d %d", errors.connect + errors.read + errors.write + errors.timeout, latency:percentile(95))
end
