-- Asks in turn for the URL followed by 0, 1, 2 and so on, and ends with a line of JSON.
-- There is no response hook: copying every body into Lua would slow the fastest server most.

function init(args)
  local pages, requests, turn = tonumber(args[1]), {}, 0
  if pages == 1 then
    -- With no request hook, wrk never enters Lua during the run.
    wrk.path = wrk.path .. "0"
    return
  end
  for number = 0, pages - 1 do
    requests[number] = wrk.format(nil, wrk.path .. number)
  end
  request = function()
    turn = (turn + 1) % pages
    return requests[turn]
  end
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"answers": %d, "bytes": %d, "seconds": %f, "p99_ms": %f, "closes": %d, "failures": %d}',
    summary.requests, summary.bytes, summary.duration / 1e6, latency:percentile(99) / 1e3,
    errors.read, errors.connect + errors.write + errors.status + errors.timeout
  ))
end
