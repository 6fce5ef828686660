-- POST the lines of a file round-robin, then print a one-line JSON report for load.py.
-- Arguments: the file, a placeholder, and the first serial number that replaces it.
local requests = {}
local request_index = 0
local serial

local function split(text, separator)
  local parts = {}
  for part in (text .. separator):gmatch("(.-)" .. separator) do
    parts[#parts + 1] = part
  end
  return parts
end

function init(args)
  serial = tonumber(args[3])
  for body in io.lines(args[1]) do
    requests[#requests + 1] = split(wrk.format("POST", nil, nil, body), args[2])
  end
end

function request()
  request_index = request_index % #requests + 1
  serial = serial + 1
  return table.concat(requests[request_index], tostring(serial))
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"requests": %d, "microseconds": %d, "p99": %d, "errors": %d}',
    summary.requests, summary.duration, latency:percentile(99),
    errors.connect + errors.read + errors.write + errors.status + errors.timeout))
end
