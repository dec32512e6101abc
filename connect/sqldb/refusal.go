package sqldb

import (
	"errors"
	"reflect"
	"slices"
	"strings"
)

// stateError is the error of a PostgreSQL driver. They agree on a method that gives the SQLSTATE.
type stateError interface {
	error
	SQLState() string
}

// refusedStates are the classes and codes of SQLSTATE that blame a row's values.
var refusedStates = []string{
	"21", "22", "23", // cardinality, data, integrity
	"44",             // a view's CHECK OPTION
	"54000", "54001", // too large for an index; nested too deeply
	"P0", // RAISE or ASSERT in a trigger
}

// refusedWords do so in the errors that have no code. SQLite's drivers share only the library's
// own words, and a driver words for itself a value that it cannot encode.
var refusedWords = []string{
	"constraint failed", "datatype mismatch", "string or blob too big", "cannot store", "integer overflow",
	"malformed JSON", "JSON cannot hold", "JSON nested too deep",
	"sql: converting argument", "unable to encode",
}

// refusal reports whether an error blames a row's values.
func refusal(err error) bool {
	coded, ok := errors.AsType[stateError](err)
	switch {
	case !ok:
		return slices.ContainsFunc(refusedWords, func(words string) bool { return strings.Contains(err.Error(), words) })
	case routine(coded) == "ExecFindPartition":
		return false // a missing partition, which has the code of a failed CHECK
	case routine(coded) == "pq_getmsgend":
		return true // a NUL byte, in a value that the driver wrote into the statement, ended it early
	}
	return slices.ContainsFunc(refusedStates, func(prefix string) bool { return strings.HasPrefix(coded.SQLState(), prefix) })
}

// routine returns the function of the server that raised an error, which unlike the message is
// never translated. Both pgx and lib/pq have it in a field of this name, and no method for it.
func routine(err stateError) string {
	if v := reflect.Indirect(reflect.ValueOf(err)); v.Kind() == reflect.Struct {
		if field := v.FieldByName("Routine"); field.Kind() == reflect.String {
			return field.String()
		}
	}
	return ""
}
